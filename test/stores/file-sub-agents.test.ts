import { threeLevelKillTest } from './support/three-levels-kills.js'

threeLevelKillTest(() => ({}))
