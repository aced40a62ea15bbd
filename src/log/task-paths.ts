/** The path of a task inside another. */
export function childPath(parent: string, name: string): string {
  return `${parent}/${/[/%]/.test(name) ? name.replaceAll('%', '%25').replaceAll('/', '%2F') : name}`
}

/** The arguments of `childPath` that made a path. The parent is empty for a top-level run. */
export function splitPath(path: string): [parent: string, name: string] {
  const slash = path.lastIndexOf('/')
  return [
    path.slice(0, Math.max(0, slash)),
    path
      .slice(slash + 1)
      .replaceAll('%2F', '/')
      .replaceAll('%25', '%'),
  ]
}
