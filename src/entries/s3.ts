export { S3Store, type S3StoreOptions } from '../stores/s3/s3-store.js'
