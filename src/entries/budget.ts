export { type Budget, type BudgetOptions, budget } from '../extensions/budget/budget.js'
