import { isMap, isScalar, parseDocument } from 'yaml'

/** What a SKILL.md holds. */
export interface SkillFile {
  name: string
  description: string
  /** The Markdown after the frontmatter. */
  instructions: string
  /** The frontmatter asks that no model loads this skill by itself. */
  isDisabled: boolean
  /** The rules of the specification that the file bends. */
  warnings: string[]
}

const MAX_FRONTMATTER_CHARS = 32_000
/** The specification's limits, in characters. */
const MAX_LENGTHS = { name: 64, description: 1_024, compatibility: 500 }

/** Parses a SKILL.md as leniently as is safe. It throws the reason if the file cannot be used. */
export function parseSkillFile(text: string, folderName: string): SkillFile {
  const lines = text.trimStart().split('\n')
  const isDelimiter = (line: string): boolean => line.trimEnd() === '---'
  if (!isDelimiter(lines[0] as string)) {
    throw new Error('it has no frontmatter. Start it with a name and a description between two lines of "---"')
  }
  const end = lines.findIndex((line, index) => index > 0 && isDelimiter(line))
  if (end < 0) throw new Error('its frontmatter does not end. Add a line of "---" after the last field')

  const warnings: string[] = []
  // Text copied from a web page has no-break spaces, which YAML does not take for spaces.
  const fields = parseFields(
    lines.slice(1, end).map((line) => line.replaceAll('\u00a0', ' ')),
    warnings,
  )
  const field = (key: string): string => {
    const value = fields[key] ?? ''
    if (typeof value !== 'string') throw new Error(`its ${key} is not text. Put the value in quotes`)
    return value.replace(/\s+/g, ' ').trim()
  }
  const description = field('description')
  if (!description) throw new Error('it has no description. Add one that says what the skill does and when to use it')
  const name = field('name') || folderName

  if (!field('name')) warnings.push('it has no name, so the name of its folder is used')
  if (name.normalize() !== folderName.normalize()) warnings.push(`its name, ${name}, is not the name of its folder`)
  if (name !== name.toLowerCase() || !name.split('-').every((part) => /^[\p{L}\p{N}]+$/u.test(part))) {
    warnings.push('its name should have only lowercase letters and digits, joined by single hyphens')
  }
  for (const [key, most] of Object.entries(MAX_LENGTHS)) {
    if ([...String(fields[key] ?? '')].length > most) warnings.push(`its ${key} is longer than ${most} characters`)
  }
  const instructions = lines
    .slice(end + 1)
    .join('\n')
    .trim()
  const isDisabled = /^(true|yes)$/i.test(String(fields['disable-model-invocation']))
  return { name, description, instructions, isDisabled, warnings }
}

function parseFields(lines: string[], warnings: string[]): Record<string, unknown> {
  if (lines.join('\n').length > MAX_FRONTMATTER_CHARS) {
    throw new Error(`its frontmatter is longer than ${MAX_FRONTMATTER_CHARS} characters. Move the details below it`)
  }
  // The failsafe schema reads every value as text, so a name such as 2024 or 1.10 stays as it was written.
  const parse = (source: string[]) => parseDocument(source.join('\n'), { schema: 'failsafe', logLevel: 'error' })
  const strict = parse(lines)
  const needsQuotes = strict.errors.length > 0 || isMisread(strict.get('description', true))
  const document = needsQuotes ? parse(lines.map((line, index) => quoteProse(line, lines[index + 1]))) : strict
  if (document.errors.length) {
    const [error] = strict.errors.length ? strict.errors : document.errors
    const line = (error?.linePos?.[0].line ?? 0) + 1
    throw new Error(
      `its frontmatter is not valid YAML near line ${line} (${error?.code}). Check quotes and indentation`,
    )
  }
  if (!isMap(document.contents)) throw new Error('its frontmatter has no fields. Write each as "name: value"')
  if (needsQuotes) warnings.push('a value with ":", "#" or another YAML symbol should be in quotes')
  return document.toJS()
}

/**
 * Whether YAML gave meaning to part of an unquoted text. It ends "Posts to #general" at the "#", drops a first word that
 * starts with "!" or "&", and reads "Use when: asked" on a line of its own as a field.
 */
function isMisread(node: unknown): boolean {
  if (!isScalar(node)) return isMap(node) && !node.flow
  const isTagged = node.anchor !== undefined || node.tag?.startsWith('!')
  return node.type === 'PLAIN' && (isTagged || /^\S/.test(node.comment ?? ''))
}

/** Rewrites an unquoted top-level value as a block, in which ":" and "#" are plain text. Other clients accept those. */
function quoteProse(line: string, next = ''): string {
  if (line.trimEnd() === 'description:' && /^ +[^\s"'|>[{-]/.test(next)) return 'description: >-'
  const [, key, value = ''] = /^([\w-]+):[ \t]+(\S.*)$/.exec(line) ?? []
  const isProse = key === 'description' || /: |^[@`*%]|\] +\S/.test(value)
  const isStructured = /^["'|>{#]/.test(value) || (value.startsWith('[') && !/\] +[^\s#]/.test(value))
  return key && isProse && !isStructured ? `${key}: >-\n ${value}` : line
}
