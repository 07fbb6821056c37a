import assert from 'node:assert/strict'
import { test } from 'node:test'
import { TimeoutError } from 'e2b'
import { sandboxFor, until } from './support.mjs'

/** Watches a new directory, `w`. `during` returns the events that a command, or a call, caused there. */
async function watch(t, options) {
  const sandbox = await sandboxFor(t)
  await sandbox.files.makeDir('w/old')
  const events = []
  const exits = []
  const onExit = (error) => exits.push(error)
  const handle = await sandbox.files.watchDir('w', (event) => events.push(event), { onExit, ...options })

  // Events keep their order, so once the fence's has come, none before it is still on its way.
  let fences = 0
  async function during(action) {
    await (typeof action === 'string' ? sandbox.commands.run(action) : action())
    const fence = `fence${fences++}`
    await sandbox.commands.run(`mkdir w/${fence}`)
    await until(() => events.at(-1)?.name === fence)
    return events.splice(0).slice(0, -1)
  }
  return { sandbox, handle, exits, during }
}

const brief = (events) => events.map(({ type, name }) => `${type} ${name}`)

test('watch: each kind of change is reported', async (t) => {
  const { during } = await watch(t)
  assert.deepEqual(brief(await during('echo a >w/a')), ['create a', 'write a'])
  assert.deepEqual(brief(await during('chmod 600 w/a; mv w/a w/b; rm w/b')), ['chmod a', 'rename a', 'create b', 'remove b'])
  assert.deepEqual(await during('echo a >w/old/a'), [])
})

test('watch: an upload gives three events', async (t) => {
  const { sandbox, during } = await watch(t)
  assert.deepEqual(brief(await during(() => sandbox.files.write('w/a', 'a'))), ['create a', 'chmod a', 'write a'])
})

test('watch: a recursive one covers old and new directories', async (t) => {
  const { during } = await watch(t, { recursive: true })
  assert.deepEqual(brief(await during('mkdir w/old/new')), ['create old/new'])
  assert.deepEqual(brief(await during('echo a >w/old/new/a')), ['create old/new/a', 'write old/new/a'])
})

test('watch: events carry their entry on request', async (t) => {
  const { during } = await watch(t, { includeEntry: true })
  const { entry } = (await during('printf abc >w/a')).at(-1)
  assert.deepEqual([entry.path, entry.type, entry.size], ['/home/user/w/a', 'file', 3])
  assert.equal((await during('rm w/a'))[0].entry, undefined)
})

test('watch: stopping frees the watch in the sandbox', async (t) => {
  const { sandbox, handle } = await watch(t)
  const count = 'cat /proc/1/fdinfo/* 2>/dev/null | grep -c ^inotify || true'
  const watches = async () => Number((await sandbox.commands.run(count, { user: 'root' })).stdout)
  assert.equal(await watches(), 1)
  await handle.stop()
  await until(async () => (await watches()) === 0)
})

test('watch: ends with an error when the sandbox is killed', async (t) => {
  const { sandbox, exits } = await watch(t)
  await sandbox.kill()
  await until(() => exits.length > 0)
  assert.ok(exits[0] instanceof TimeoutError, exits[0])
})
