// tests/builtin/test_interpreter.py runs this, once the template is built.
import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { Sandbox } from '@e2b/code-interpreter'

const sandbox = await Sandbox.create({ allowInternetAccess: false })
after(() => sandbox.kill())

test('an analysis returns its table and its chart', async () => {
  const { results, error } = await sandbox.runCode(`
import matplotlib.pyplot as plt, pandas as pd
sales = pd.DataFrame({"city": ["Oslo", "Rome"], "sold": [3, 5], "share": [0.5, None]})
plt.bar(sales.city, sales.sold)
plt.show()
sales`)
  assert.equal(error, undefined)
  const [figure, table] = results
  assert.deepEqual(table.data, { city: ['Oslo', 'Rome'], sold: [3, 5], share: [0.5, null] })
  assert.equal(figure.chart.type, 'bar')
  assert.deepEqual(figure.chart.elements.map((bar) => [bar.label, Number(bar.value)]), [['Oslo', 3], ['Rome', 5]])
  assert.equal(Buffer.from(figure.png, 'base64').toString('latin1', 1, 4), 'PNG')
})

test('a context is made, listed, restarted and removed', async () => {
  const context = await sandbox.createCodeContext({ language: 'ts', cwd: '/tmp' })
  const run = (code) => sandbox.runCode(code, { context })
  assert.equal((await run('const here: string = process.cwd(); here')).text, '/tmp')
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context)
  await sandbox.restartCodeContext(context)
  assert.equal((await run('here')).error.name, 'ReferenceError')
  await sandbox.removeCodeContext(context)
  await assert.rejects(run('1'), /not found/)
})

test('a timeout interrupts the run', async () => {
  await assert.rejects(sandbox.runCode('kept = 7\nwhile True: pass', { timeoutMs: 2000 }), { name: 'TimeoutError' })
  assert.equal((await sandbox.runCode('kept')).text, '7')
})
