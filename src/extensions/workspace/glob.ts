/** In order: `**` as whole folders, a character class, an escaped character, any other character. */
const TOKEN = /\*\*\/|\*\*|\[[^\][/]{1,100}\]|\\.|./gsu

const WILDCARDS: Record<string, string> = {
  '**/': '(?:[^\\x00]*/)?',
  '**': '[^\\x00]*',
  '*': '[^/\\x00]*',
  '?': '[^/\\x00]',
}

/** A file name such as `*.test.{ts,tsx}`. */
const SIMPLE_NAME = /^[\w.*-]+(\{\w+(,\w+)*\})?$/

const lastSegment = (glob: string): string => glob.slice(glob.lastIndexOf('/') + 1)
const literal = (text: string): string => text.replace(/[\\.+*?()|[\]{}^$&~]/g, '\\$&')

/**
 * Translates a glob into ripgrep's regular expression syntax, for matching the path at the start of a line of its
 * output. ripgrep's own `--glob` cannot be used, because a file that it matches is listed even if `.gitignore`
 * excludes it. A glob with no `/` matches a file name in any folder. One that names a folder matches its files.
 */
export function globExpression(glob: string): string {
  let openBraces = 0
  const translate = (token: string): string => {
    if (token === '{' || (token === '}' && openBraces)) {
      openBraces += token === '{' ? 1 : -1
      return token === '{' ? '(?:' : ')'
    }
    if (token === ',' && openBraces) return '|'
    if (token.length > 2 && token.startsWith('[')) {
      const members = token.slice(1, -1).replace(/^[!^]/, '')
      const asClass = `[${members.length < token.length - 2 ? '^/' : ''}${literal(members)}]`
      // Web frameworks name files `[id].tsx`, so brackets also match themselves.
      return token.startsWith('[.') ? literal(token) : `(?:${asClass}|${literal(token)})`
    }
    return WILDCARDS[token] ?? literal(token.replace(/^\\(?=.)/su, ''))
  }
  const path = glob.replace(/^\.?\//, '').replace(/\/$/, '')
  const anchored = glob.slice(0, -1).includes('/') ? path : `**/${path === '.' || !path ? '*' : path}`
  const mayBeFolder = !lastSegment(glob).includes('*')
  return `^\\./${anchored.replace(TOKEN, translate)}(?:${mayBeFolder ? '/|' : ''}\\x00|$)`
}

/** Arguments that let ripgrep skip most of the files that the glob excludes. Unlike `--glob`, they add no file. */
export function prefilterArguments(glob: string): string[] {
  const name = lastSegment(glob)
  const isSimple = name.includes('*') && !name.includes('**') && SIMPLE_NAME.test(name)
  return isSimple ? [`--type-add=wanted:${name}`, '--type=wanted'] : []
}
