/** Makes instances functions that call their own `invoke`. `extends Function` would need code generation. */
export class Callable {
  constructor() {
    const self = (...args: unknown[]): unknown =>
      (self as unknown as { invoke(...args: unknown[]): unknown }).invoke(...args)
    Reflect.deleteProperty(self, 'name')
    // biome-ignore lint/correctness/noConstructorReturn: the function stands in for the instance
    return Object.setPrototypeOf(self, new.target.prototype)
  }
}
Object.setPrototypeOf(Callable.prototype, Function.prototype)
