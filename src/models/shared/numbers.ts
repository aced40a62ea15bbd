/** Only a long run of digits or an exponent can make a number too large. */
const MAY_BE_LARGE = /\d{16}|\d[eE]\+?\d\d/
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g

const significantDigits = (literal: string): string =>
  /[1-9](\d*[1-9])?/.exec((literal.split(/e/i)[0] as string).replace('.', ''))?.[0] ?? ''

/** A number as it was written, if JavaScript would change it. Fractions are rounded as usual. */
function exactText(literal: string): string | undefined {
  const value = Number(literal)
  if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return undefined
  if (!Number.isFinite(value)) return literal
  const integer = /^(-?\d+)(\.0+)?$/.exec(literal)?.[1]
  const printsAlike = significantDigits(literal) === significantDigits(value.toExponential())
  if (!integer) return printsAlike ? undefined : literal
  return printsAlike && BigInt(integer) === BigInt(value) ? undefined : integer
}

/** Valid JSON, with quotes around each number that is too large for JavaScript to hold exactly. */
export function quoteLargeNumbers(json: string): string {
  if (!MAY_BE_LARGE.test(json)) return json
  let inString = false
  return json.replace(TOKEN, (token) => {
    if (token === '"') inString = !inString
    const exact = inString || token === '"' ? undefined : exactText(token)
    return exact ? `"${exact}"` : token
  })
}

/** `JSON.parse`, except that a number that is too large to hold exactly becomes a string of its digits. */
export function parseExactly<Value>(json: string): Value {
  const value = JSON.parse(json)
  const quoted = quoteLargeNumbers(json)
  return quoted === json ? value : JSON.parse(quoted)
}
