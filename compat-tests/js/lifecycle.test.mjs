import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox, SandboxNotFoundError } from 'e2b'
import { fails, sandboxFor, stdoutOf, until } from './support.mjs'

/** After the call, the sandbox must end `lifetime` milliseconds from some moment during it. */
async function assertMovesEnd(sandbox, lifetime, call) {
  const before = Date.now()
  await call()
  const after = Date.now()
  const moment = (await sandbox.getInfo()).endAt - lifetime
  assert.ok(before <= moment && moment <= after, `${moment} is not from ${before} to ${after}`)
}

test('lifecycle: a new sandbox has the default size and what it was given', async (t) => {
  const metadata = { owner: 'ada', 'ключ &=': '值' }
  const sandbox = await sandboxFor(t, { metadata, timeoutMs: 90_000 })
  const info = await sandbox.getInfo()
  assert.match(sandbox.sandboxId, /^[a-z0-9]+$/)
  assert.deepEqual(
    [info.sandboxId, info.name, info.state, info.cpuCount, info.memoryMB, info.envdVersion, info.metadata],
    [sandbox.sandboxId, 'base', 'running', 2, 1024, '0.6.13', metadata],
  )
  assert.equal(info.endAt - info.startedAt, 90_000)
  assert.equal(await sandbox.isRunning(), true)
})

test('lifecycle: a sandbox lasts five minutes unless told otherwise', async (t) => {
  const info = await (await sandboxFor(t)).getInfo()
  assert.equal(info.endAt - info.startedAt, 300_000)
})

test('lifecycle: connect reaches the same sandbox, and no other shares its files', async (t) => {
  const [sandbox, other] = await Promise.all([sandboxFor(t), sandboxFor(t)])
  await sandbox.files.write('note', 'kept')
  const again = await Sandbox.connect(sandbox.sandboxId)
  assert.equal(await stdoutOf(again, 'cat note; echo " $E2B_SANDBOX_ID"'), `kept ${sandbox.sandboxId}\n`)
  assert.equal(await other.files.exists('note'), false)
})

test('lifecycle: connect extends the timeout and never shortens it', async (t) => {
  const sandbox = await sandboxFor(t, { timeoutMs: 100_000 })
  await assertMovesEnd(sandbox, 600_000, () => sandbox.connect({ timeoutMs: 600_000 }))
  const { endAt } = await sandbox.getInfo()
  await sandbox.connect({ timeoutMs: 10_000 })
  assert.deepEqual((await sandbox.getInfo()).endAt, endAt)
})

test('lifecycle: setTimeout moves the end either way', async (t) => {
  const sandbox = await sandboxFor(t)
  await assertMovesEnd(sandbox, 900_000, () => sandbox.setTimeout(900_000))
  await assertMovesEnd(sandbox, 60_000, () => sandbox.setTimeout(60_000))
})

test('lifecycle: a sandbox ends at its timeout', async (t) => {
  const start = Date.now()
  const sandbox = await sandboxFor(t, { timeoutMs: 1000 })
  await until(async () => !(await sandbox.isRunning()))
  assert.ok(Date.now() - start >= 990)
  await fails(sandbox.getInfo(), SandboxNotFoundError)
})

test('lifecycle: kill is true once', async (t) => {
  const sandbox = await sandboxFor(t)
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal(await sandbox.kill(), false)
})

test('lifecycle: metrics describe the sandbox', async (t) => {
  const sandbox = await sandboxFor(t)
  await until(async () => (await sandbox.getMetrics()).length > 0)
  const [sample] = await sandbox.getMetrics()
  assert.equal(sample.cpuCount, 2)
  assert.equal(sample.memTotal, 2 ** 30)
  assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal)
  assert.ok(sample.diskUsed < sample.diskTotal && sample.diskTotal <= 10 * 2 ** 30)
  assert.deepEqual(await sandbox.getMetrics({ start: new Date(1000), end: new Date(2000) }), [])
})
