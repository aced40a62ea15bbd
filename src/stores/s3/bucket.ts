import type * as Sdk from '@aws-sdk/client-s3'
import { AgentError } from '../../protocol/errors.js'
import { isRecord } from '../../support/objects.js'
import { Scope } from '../../support/scope.js'
import { messageOf } from '../../support/text.js'

/** An object's content, and the ETag that a conditional write must name to replace it. */
export interface StoredObject {
  text: string
  etag: string
}

interface ListOptions {
  /** Start after this path. */
  after?: string
  limit?: number
  /** Leave out other names, such as the folder markers that consoles and sync tools add. */
  only?: RegExp
}

/** By default the SDK waits forever for a server that is silent. */
const TIMEOUT_MS = 30_000
/** The most that S3 lists in one response. */
const PAGE_SIZE = 1000

const nameOf = (error: unknown): unknown => isRecord(error) && error.name
const statusOf = (error: unknown): unknown =>
  isRecord(error) && isRecord(error.$metadata) && error.$metadata.httpStatusCode

/** The condition was false (412), a concurrent write won (409), or the object to replace was deleted. */
const isConflict = (error: unknown): boolean =>
  statusOf(error) === 412 || nameOf(error) === 'ConditionalRequestConflict' || nameOf(error) === 'NoSuchKey'

type Request<Value> = (sdk: typeof Sdk, options: { abortSignal: AbortSignal }) => Promise<Value>

/** The objects under one prefix of a bucket. The client's own settings decide retries. */
export class Bucket {
  readonly #client: Sdk.S3Client
  readonly #name: string
  readonly #prefix: string
  #sdk: typeof Sdk | undefined

  constructor(client: Sdk.S3Client, name: string, prefix: string) {
    this.#client = client
    this.#name = name
    this.#prefix = prefix
  }

  urlOf(path: string): string {
    return `s3://${this.#name}/${this.#prefix}${path}`
  }

  /** Returns nothing if the object does not exist. If it is still `known`, that is returned without a download. */
  get(path: string, known?: StoredObject): Promise<StoredObject | undefined> {
    return this.#request(async ({ GetObjectCommand }, options) => {
      try {
        const command = new GetObjectCommand({ ...this.#address(path), IfNoneMatch: known?.etag })
        const { Body, ETag } = await this.#client.send(command, options)
        return { text: (await Body?.transformToString()) ?? '', etag: ETag as string }
      } catch (error) {
        if (statusOf(error) === 304) return known
        if (nameOf(error) === 'NoSuchKey') return undefined
        throw error
      }
    })
  }

  async put(path: string, text: string): Promise<void> {
    await this.#request(({ PutObjectCommand }, options) =>
      this.#client.send(new PutObjectCommand({ ...this.#address(path), Body: Buffer.from(text) }), options),
    )
  }

  /** Replaces the object that has `etag`, or with none creates it. Returns the new ETag, or nothing on a conflict. */
  async putIf(path: string, text: string, etag: string | undefined): Promise<string | undefined> {
    const condition = etag ? { IfMatch: etag } : { IfNoneMatch: '*' }
    const response = await this.#conditional(({ PutObjectCommand }, options) =>
      this.#client.send(
        new PutObjectCommand({ ...this.#address(path), Body: Buffer.from(text), ...condition }),
        options,
      ),
    )
    if (response) return response.ETag
    // When a response is lost the SDK sends the write again, and it then conflicts with itself.
    const current = await this.get(path)
    return current?.text === text ? current.etag : undefined
  }

  /** With an `etag`, it returns false if the object is no longer that one. */
  async delete(path: string, etag?: string): Promise<boolean> {
    const response = await this.#conditional(({ DeleteObjectCommand }, options) =>
      this.#client.send(new DeleteObjectCommand({ ...this.#address(path), IfMatch: etag }), options),
    )
    return response !== undefined
  }

  /** The paths that start with `start`, in ascending order. */
  async list(start: string, { after, limit = Infinity, only }: ListOptions = {}): Promise<string[]> {
    const paths: string[] = []
    let token: string | undefined
    do {
      const query = {
        Bucket: this.#name,
        Prefix: this.#prefix + start,
        StartAfter: after && this.#prefix + after,
        MaxKeys: Math.min(limit - paths.length, PAGE_SIZE),
        ContinuationToken: token,
      }
      const page = await this.#request(({ ListObjectsV2Command }, options) =>
        this.#client.send(new ListObjectsV2Command(query), options),
      )
      for (const { Key = '' } of page.Contents ?? []) {
        if (!only || only.test(Key)) paths.push(Key.slice(this.#prefix.length))
      }
      token = page.NextContinuationToken
    } while (token && paths.length < limit)
    return paths
  }

  #address(path: string): { Bucket: string; Key: string } {
    return { Bucket: this.#name, Key: this.#prefix + path }
  }

  #conditional<Value>(request: Request<Value>): Promise<Value | undefined> {
    return this.#request((sdk, options) =>
      request(sdk, options).catch((error) => (isConflict(error) ? undefined : Promise.reject(error))),
    )
  }

  async #request<Value>(request: Request<Value>): Promise<Value> {
    this.#sdk ??= await import('@aws-sdk/client-s3').catch((cause) => {
      throw new AgentError('missing_dependency', 'S3Store needs a package: npm install @aws-sdk/client-s3', { cause })
    })
    const wait = new Scope()
    wait.stopAfter(TIMEOUT_MS, () => new DOMException(`no answer in ${TIMEOUT_MS / 1000} seconds`, 'TimeoutError'))
    try {
      return await wait.race(request(this.#sdk, { abortSignal: wait.signal }))
    } catch (cause) {
      const fix =
        "Check the bucket's name, the client's region and credentials, and that they allow s3:GetObject, " +
        's3:PutObject, s3:DeleteObject and s3:ListBucket.'
      const message = `S3Store: a request to ${this.urlOf('')} failed (${nameOf(cause)}: ${messageOf(cause)}). ${fix}`
      throw new AgentError('store_failed', message, { cause })
    } finally {
      wait.close()
    }
  }
}
