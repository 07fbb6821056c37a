import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { CommandExitError, TimeoutError } from 'e2b'
import { awaitFile, fails, isAlive, sandboxFor, stdoutOf, until } from './support.mjs'

const background = (sandbox, command, options) => sandbox.commands.run(command, { background: true, ...options })

test('commands: both outputs and the exit code arrive', async (t) => {
  const sandbox = await sandboxFor(t)
  const { stdout, stderr, exitCode } = await sandbox.commands.run('echo out; echo err >&2')
  assert.deepEqual([stdout, stderr, exitCode], ['out\n', 'err\n', 0])
  await fails(sandbox.commands.run('echo out; echo err >&2; exit 3'), CommandExitError, {
    stdout: 'out\n',
    stderr: 'err\n',
    exitCode: 3,
    error: 'exit status 3',
  })
  await fails(sandbox.commands.run('no-such-program'), CommandExitError, { exitCode: 127 })
})

test('commands: run as the user and in the directory asked for', async (t) => {
  const sandbox = await sandboxFor(t)
  assert.equal(await stdoutOf(sandbox, 'whoami; pwd; sudo whoami'), 'user\n/home/user\nroot\n')
  assert.equal(await stdoutOf(sandbox, 'whoami; pwd; echo ~', { user: 'root', cwd: '/tmp' }), 'root\n/tmp\n/root\n')
})

test("commands: a command's variables win over the sandbox's, for that command only", async (t) => {
  const sandbox = await sandboxFor(t, { envs: { A: '1', B: 'two words' } })
  assert.equal(await stdoutOf(sandbox, 'echo "$A $B"', { envs: { A: '$é' } }), '$é two words\n')
  assert.equal(await stdoutOf(sandbox, 'echo "$A $E2B_SANDBOX"'), '1 true\n')
})

test('commands: megabytes of output arrive whole and in order', async (t) => {
  const sandbox = await sandboxFor(t)
  const expected = Array.from({ length: 500_000 }, (_, i) => `${i + 1}€\n`).join('')
  assert.ok((await stdoutOf(sandbox, 'seq 500000 | sed s/$/€/')) === expected)
})

test('commands: output arrives while the command runs', async (t) => {
  const sandbox = await sandboxFor(t)
  const pieces = []
  const onStdout = (piece) => pieces.push(piece)
  const handle = await background(sandbox, `printf one; ${awaitFile('go')}; printf two`, { onStdout })
  await until(() => pieces.length > 0)
  await sandbox.files.write('go', '')
  await handle.wait()
  assert.deepEqual(pieces, ['one', 'two'])
})

test('commands: many run at once without mixing their output', async (t) => {
  const sandbox = await sandboxFor(t)
  const lines = Array.from({ length: 30 }, (_, i) => `${i}\n`)
  assert.deepEqual(await Promise.all(lines.map((line) => stdoutOf(sandbox, `echo ${line}`))), lines)
})

test('commands: stdin is empty unless asked for', async (t) => {
  assert.equal(await stdoutOf(await sandboxFor(t), 'wc -c'), '0\n')
})

test('commands: stdin takes text and bytes until it is closed', async (t) => {
  const sandbox = await sandboxFor(t)
  const bytes = randomBytes(300_000)
  const handle = await background(sandbox, 'sha256sum', { stdin: true })
  await handle.sendStdin('é')
  await sandbox.commands.sendStdin(handle.pid, bytes)
  await handle.closeStdin()
  assert.equal((await handle.wait()).stdout, `${createHash('sha256').update('é').update(bytes).digest('hex')}  -\n`)
})

// The SDK has this call in its schema but no method for it, so the test writes the frames.
test('commands: stream input is delivered as it is sent, and leaves stdin open', async (t) => {
  const sandbox = await sandboxFor(t)
  const handle = await background(sandbox, 'cat', { stdin: true })
  const frame = (flags, message) => {
    const text = JSON.stringify(message)
    return Buffer.concat([Buffer.of(flags, 0, 0, 0, text.length), Buffer.from(text)])
  }
  async function* frames() {
    yield frame(0, { start: { process: { pid: handle.pid } } })
    for (const word of ['one ', 'two ']) {
      yield frame(0, { data: { input: { stdin: btoa(word) } } })
      await until(() => handle.stdout.endsWith(word))
      yield frame(0, { keepalive: {} })
    }
  }
  const reply = await fetch(`${process.env.E2B_SANDBOX_URL}/process.Process/StreamInput`, {
    method: 'POST',
    headers: {
      'Content-Type': 'application/connect+json',
      'E2b-Sandbox-Id': sandbox.sandboxId,
      'E2b-Sandbox-Port': '49983',
      'X-Access-Token': sandbox.envdAccessToken,
    },
    body: frames(),
    duplex: 'half',
  })
  assert.deepEqual(Buffer.from(await reply.arrayBuffer()), Buffer.concat([frame(0, {}), frame(2, {})]))
  await handle.sendStdin('three')
  await handle.closeStdin()
  assert.equal((await handle.wait()).stdout, 'one two three')
})

test('commands: list shows those that run, as they were asked for', async (t) => {
  const sandbox = await sandboxFor(t)
  await sandbox.commands.run('true')
  const { pid } = await background(sandbox, 'sleep 600', { cwd: '/tmp', envs: { A: '1' } })
  assert.deepEqual(await sandbox.commands.list(), [
    { pid, cmd: '/bin/bash', args: ['-l', '-c', 'sleep 600'], envs: { A: '1' }, cwd: '/tmp' },
  ])
})

test('commands: kill ends the whole tree and nothing else', async (t) => {
  const sandbox = await sandboxFor(t)
  const bystander = await background(sandbox, 'sleep 600')
  const handle = await background(sandbox, `sleep 600 & echo $!; setsid sh -c 'sleep 600 & echo $!; wait' & wait`)
  await until(() => /^\d+\n\d+\n$/.test(handle.stdout))
  assert.equal(await handle.kill(), true)
  await fails(handle.wait(), CommandExitError, { exitCode: -1, error: 'signal: killed' })
  for (const pid of handle.stdout.trim().split('\n')) await until(async () => !(await isAlive(sandbox, pid)))
  assert.equal(await handle.kill(), false)
  assert.equal(await isAlive(sandbox, bystander.pid), true)
})

test('commands: a timeout fails the call and ends the command', async (t) => {
  const sandbox = await sandboxFor(t)
  const handle = await background(sandbox, 'sleep 600', { timeoutMs: 2000 })
  await fails(handle.wait(), TimeoutError)
  await until(async () => !(await isAlive(sandbox, handle.pid)))
})

test('commands: reconnecting gives the missed output once, and then the rest', async (t) => {
  const sandbox = await sandboxFor(t)
  const first = await background(
    sandbox,
    `echo seen; ${awaitFile('left')}; echo missed; echo too >&2; touch said; ${awaitFile('back')}; echo live`,
  )
  await until(() => first.stdout === 'seen\n')
  await first.disconnect()
  await sandbox.commands.run('touch left')
  await until(() => sandbox.files.exists('said'))

  const second = await sandbox.commands.connect(first.pid)
  await until(() => second.stdout === 'missed\n')
  await sandbox.files.write('back', '')
  const { stdout, stderr, exitCode } = await second.wait()
  assert.deepEqual([stdout, stderr, exitCode], ['missed\nlive\n', 'too\n', 0])
})

test('commands: one that ended unwatched still gives its result', async (t) => {
  const sandbox = await sandboxFor(t)
  const first = await background(sandbox, `${awaitFile('left')}; echo last; exit 4`)
  await first.disconnect()
  await sandbox.commands.run('touch left')
  await until(async () => (await sandbox.commands.list()).length === 0)
  await fails((await sandbox.commands.connect(first.pid)).wait(), CommandExitError, { exitCode: 4, stdout: 'last\n' })
})

test('commands: killing the sandbox fails the one that runs, and says why', async (t) => {
  const sandbox = await sandboxFor(t)
  const handle = await background(sandbox, 'sleep 600')
  await sandbox.kill()
  await assert.rejects(handle.wait(), TimeoutError)
  await assert.rejects(handle.wait(), /killed or reached its end of life/)
})
