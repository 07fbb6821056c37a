import assert from 'node:assert/strict'
import { test } from 'node:test'
import {
  AuthenticationError,
  FileNotFoundError,
  InvalidArgumentError,
  NotEnoughSpaceError,
  NotFoundError,
  Sandbox,
  SandboxError,
  SandboxNotFoundError,
  SandboxNotRunningError,
} from 'e2b'
import { fails, sandboxFor } from './support.mjs'

test('errors: a wrong API key', async (t) => {
  const sandbox = await sandboxFor(t)
  const apiKey = `e2b_${'0'.repeat(40)}`
  await fails(Sandbox.create({ apiKey }), AuthenticationError)
  await fails(Sandbox.list({ apiKey }).nextItems(), AuthenticationError)
  await fails(Sandbox.kill(sandbox.sandboxId, { apiKey }), AuthenticationError)
  assert.equal(await sandbox.isRunning(), true)
})

test("errors: another sandbox's token", async (t) => {
  const [{ sandboxId }, { envdAccessToken }] = await Promise.all([sandboxFor(t), sandboxFor(t)])
  const mixed = new Sandbox({ sandboxId, envdAccessToken, envdVersion: '0.6.13' })
  await fails(mixed.files.read('/etc/hostname'), AuthenticationError)
  await fails(mixed.files.list('/'), AuthenticationError)
  await fails(mixed.commands.run('true'), AuthenticationError)
})

test('errors: an unknown template or sandbox', async () => {
  await fails(Sandbox.create('nothing'), SandboxError, { message: /^404: template 'nothing' not found/ })
  await fails(Sandbox.connect('nothing'), SandboxNotFoundError)
  await fails(Sandbox.getInfo('nothing'), SandboxNotFoundError)
  await fails(Sandbox.setTimeout('nothing', 1000), SandboxNotFoundError)
  assert.equal(await Sandbox.kill('nothing'), false)
})

test('errors: a bad field is refused by name', async () => {
  await fails(Sandbox.create({ envs: { 'A=B': '' } }), SandboxError, { message: /^400: 'envVars'/ })
  await fails(Sandbox.create({ metadata: { n: 1 } }), SandboxError, { message: /^400: 'metadata'/ })
})

test('errors: a sandbox that was killed', async (t) => {
  const sandbox = await sandboxFor(t)
  await sandbox.kill()
  await fails(sandbox.commands.run('true'), SandboxNotRunningError)
  await fails(sandbox.files.read('x'), SandboxNotRunningError)
  await fails(sandbox.files.list('/'), SandboxNotRunningError)
  await fails(sandbox.connect(), SandboxNotFoundError)
})

test('errors: an unknown user', async (t) => {
  const { commands, files } = await sandboxFor(t)
  const expected = { message: /invalid username: 'nemo'/ }
  await fails(commands.run('true', { user: 'nemo' }), AuthenticationError, expected)
  await fails(files.write('x', '', { user: 'nemo' }), AuthenticationError, expected)
})

test('errors: an unknown process or working directory', async (t) => {
  const { commands } = await sandboxFor(t)
  await fails(commands.connect(99_999), NotFoundError)
  await fails(commands.sendStdin(99_999, 'x'), NotFoundError)
  assert.equal(await commands.kill(99_999), false)
  await fails(commands.run('true', { cwd: '/nowhere' }), InvalidArgumentError, { message: /\/nowhere/ })
})

test('errors: a missing file', async (t) => {
  const { files } = await sandboxFor(t)
  await fails(files.read('missing'), FileNotFoundError)
  await fails(files.getInfo('missing'), FileNotFoundError)
  await fails(files.list('missing'), FileNotFoundError)
  await fails(files.rename('missing', 'other'), FileNotFoundError)
  await fails(files.watchDir('missing', assert.fail), FileNotFoundError)
})

test('errors: a file where a directory should be, and the reverse', async (t) => {
  const { files } = await sandboxFor(t)
  await fails(files.read('/tmp'), InvalidArgumentError)
  await fails(files.write('/tmp', 'x'), InvalidArgumentError)
  await fails(files.list('/etc/passwd'), InvalidArgumentError)
  await fails(files.makeDir('/etc/passwd'), InvalidArgumentError)
  await fails(files.watchDir('/etc/passwd', assert.fail), InvalidArgumentError)
})

test('errors: a full filesystem', async (t) => {
  const { commands, files } = await sandboxFor(t)
  await commands.run('fallocate -l $(df -B1 --output=avail /dev/shm | tail -1) /dev/shm/filler')
  await fails(files.write('/dev/shm/more', 'x'.repeat(100_000)), NotEnoughSpaceError)
  await files.remove('/dev/shm/filler')
  await files.write('/dev/shm/more', 'x'.repeat(100_000))
})
