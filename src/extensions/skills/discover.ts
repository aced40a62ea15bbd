import { readdir, realpath } from 'node:fs/promises'
import { basename, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { AgentError, printable } from '../../index.js'
import { isIgnored, readInside } from './files.js'
import { parseSkillFile } from './skill-file.js'

/** A skill that the model can load. */
export interface Skill {
  name: string
  description: string
  /** The body of its SKILL.md. */
  instructions: string
  /** The real path of its folder. */
  dir: string
}

/** Something that is wrong with one skill. */
export interface SkillWarning {
  /** The SKILL.md, or the folder that could not be read. */
  path: string
  /** Names the path, the cause and the fix. */
  message: string
  /** True if the skill is left out, and false if it is offered anyway. */
  skipped: boolean
}

/** A loaded skill stays whole in the context, so one much larger than this would fill most context windows. */
const MAX_SKILL_BYTES = 256 * 1024
const MAX_DEPTH = 4
const MAX_FOLDERS = 5_000

export const isSkillFile = (name: string): boolean => name.toLowerCase() === 'skill.md'

/** Finds and reads the skills in some folders. Of two skills with one name, the first is kept. */
export async function discover(
  dirs: readonly (string | URL)[],
): Promise<{ skills: Skill[]; warnings: SkillWarning[] }> {
  const skills = new Map<string, Skill>()
  const warnings: SkillWarning[] = []
  const warn = (path: string, reason: string, skipped: boolean): void => {
    const message = skipped ? `Skipped the skill ${path}: ${reason}.` : `The skill ${path} is offered, but ${reason}.`
    warnings.push({ path, message: printable(message), skipped })
  }

  const read = async (folder: string, dir: string, fileName: string): Promise<void> => {
    const path = join(folder, fileName)
    try {
      const file = parseSkillFile(await readInside(dir, fileName, MAX_SKILL_BYTES), basename(folder))
      const { name, description, instructions } = file
      if (file.isDisabled) return warn(path, 'it sets disable-model-invocation', true)
      const earlier = skills.get(name)
      if (earlier) return warn(path, `the skill in ${earlier.dir} already has the name ${name}`, true)
      if (fileName !== 'SKILL.md') file.warnings.push('its file should be named SKILL.md')
      for (const reason of file.warnings) warn(path, reason, false)
      skills.set(name, { name, description, instructions, dir })
    } catch (error) {
      warn(path, (error as Error).message, true)
    }
  }

  const visited = new Set<string>()
  // Links to folders are followed here: that is how skills are commonly installed.
  const scan = async (folder: string, depth: number): Promise<void> => {
    const dir = await realpath(folder)
    if (visited.has(dir)) return
    const entries = await readdir(dir, { withFileTypes: true })
    if (visited.add(dir).size > MAX_FOLDERS) {
      throw new AgentError('invalid_config', `skills(): "dirs" holds over ${MAX_FOLDERS} folders. Name narrower ones.`)
    }
    entries.sort((a, b) => (a.name < b.name ? -1 : 1))
    const skillFile = entries.find((entry) => isSkillFile(entry.name))
    if (skillFile) return read(folder, dir, skillFile.name)
    for (const entry of depth < MAX_DEPTH ? entries : []) {
      if (isIgnored(entry.name) || !(entry.isDirectory() || entry.isSymbolicLink())) continue
      const path = join(folder, entry.name)
      await scan(path, depth + 1).catch((error) => {
        if (error instanceof AgentError) throw error
        if (error.code !== 'ENOTDIR') warn(path, `its folder cannot be read (${error.code})`, true)
      })
    }
  }

  for (const given of dirs) {
    const folder = resolve(typeof given === 'string' ? given : fileURLToPath(given))
    await scan(folder, 0).catch((cause) => {
      if (cause instanceof AgentError) throw cause
      const problem = `cannot read the folder ${folder} (${cause.code}). Each of "dirs" must be an existing folder.`
      throw new AgentError('invalid_config', `skills(): ${problem}`, { cause })
    })
  }
  return { skills: [...skills.values()], warnings }
}
