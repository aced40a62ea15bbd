/** The same store, writing entry by entry, and calling `step` on each side of every write. */
export const entryByEntry = (store, step) => ({
  read: (...args) => store.read(...args),
  list: () => store.list(),
  async open(...args) {
    const lease = await store.open(...args)
    async function append(entries) {
      let position
      for (const entry of entries) {
        step()
        position = await lease.append([entry])
        step()
      }
      return position
    }
    return { ...lease, append }
  },
})
