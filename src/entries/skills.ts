export type { Skill, SkillWarning } from '../extensions/skills/discover.js'
export { type Skills, type SkillsOptions, skills } from '../extensions/skills/skills.js'
