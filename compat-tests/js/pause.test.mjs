import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { awaitFile, sandboxFor, stdoutOf, until } from './support.mjs'

const stateOf = async (sandbox) => (await sandbox.getInfo()).state
const bootOf = (sandbox) => stdoutOf(sandbox, 'cat /proc/sys/kernel/random/boot_id')

/** Starts a process that holds a random value only in memory. Returns a check that a sandbox still has it. */
async function keeperIn(sandbox) {
  const value = randomUUID()
  const script = 'read value; while read; do echo $value; done'
  const handle = await sandbox.commands.run(script, { background: true, stdin: true, timeoutMs: 0 })
  await sandbox.commands.sendStdin(handle.pid, `${value}\n`)
  await handle.disconnect()
  return async (holder) => {
    const attached = await holder.commands.connect(handle.pid)
    await holder.commands.sendStdin(handle.pid, '\n')
    await until(() => attached.stdout.endsWith('\n'))
    assert.equal(attached.stdout, `${value}\n`)
    await attached.disconnect()
  }
}

/** The SDK does not show whether a snapshot holds memory. */
async function hasMemory(sandbox) {
  const reply = await fetch(`${process.env.E2B_API_URL}/snapshots?sandboxID=${sandbox.sandboxId}`, {
    headers: { 'X-API-Key': process.env.E2B_API_KEY },
  })
  return (await reply.json())[0].memory
}

test('pause: processes carry over, and only the first call pauses', async (t) => {
  const sandbox = await sandboxFor(t)
  const assertKept = await keeperIn(sandbox)
  assert.deepEqual([await sandbox.pause(), await sandbox.pause()], [true, false])
  assert.deepEqual([await stateOf(sandbox), await sandbox.isRunning()], ['paused', false])
  await assertKept(await Sandbox.connect(sandbox.sandboxId))
})

test('pause: of the filesystem alone boots afresh', async (t) => {
  const sandbox = await sandboxFor(t)
  await keeperIn(sandbox)
  await sandbox.files.write('note', 'kept')
  const boot = await bootOf(sandbox)
  await sandbox.pause({ mode: 'filesystem' })
  await sandbox.connect()
  assert.deepEqual([await sandbox.files.read('note'), await sandbox.commands.list()], ['kept', []])
  assert.notEqual(await bootOf(sandbox), boot)
})

test('pause: the timeout pauses and traffic resumes, again and again', async (t) => {
  const sandbox = await sandboxFor(t, { lifecycle: { onTimeout: 'pause', autoResume: true } })
  const assertKept = await keeperIn(sandbox)
  for (let round = 0; round < 2; round++) {
    await sandbox.setTimeout(1000)
    await until(async () => (await stateOf(sandbox)) === 'paused')
    await assertKept(sandbox)
    assert.equal(await stateOf(sandbox), 'running')
  }
})

test('snapshots: a named one is listed, makes sandboxes, and is deleted', async (t) => {
  const source = await sandboxFor(t)
  const name = `snap-${randomUUID()}`
  await source.files.write('note', 'before')
  const snapshot = await source.createSnapshot({ name, mode: 'filesystem' })
  await source.files.write('note', 'after')
  assert.deepEqual(snapshot.names, [`default/${name}:default`])
  assert.deepEqual(await source.listSnapshots().nextItems(), [snapshot])
  const copy = await sandboxFor(t, { template: name })
  assert.equal(await copy.files.read('note'), 'before')
  await copy.kill()
  assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true)
  assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), false)
})

test('fork: children have the memory, and a client of the parent notices nothing', async (t) => {
  const parent = await sandboxFor(t)
  const { snapshotId } = await parent.createSnapshot()
  t.after(() => Sandbox.deleteSnapshot(snapshotId))
  if (!(await hasMemory(parent))) return t.skip('needs CRIU')

  const assertKept = await keeperIn(parent)
  const attached = await parent.commands.run(`echo before; ${awaitFile('go')}; echo after`, { background: true })
  const children = await parent.fork({ count: 3, timeoutMs: 120_000 })
  for (const child of children) {
    assert.ok(child instanceof Sandbox, String(child))
    t.after(() => child.kill())
  }
  await parent.files.write('go', '')
  assert.equal((await attached.wait()).stdout, 'before\nafter\n')
  await parent.kill()
  for (const child of children) {
    await assertKept(child)
    assert.equal(await stdoutOf(child, 'echo $E2B_SANDBOX_ID'), `${child.sandboxId}\n`)
  }
})
