import assert from 'node:assert/strict'
import { test } from 'node:test'
import { CommandExitError } from 'e2b'
import { awaitFile, fails, isAlive, sandboxFor, stdoutOf, until } from './support.mjs'

/** Commands print their answers as <<answer>>, which the echo of what was typed never holds. */
class Screen {
  #pieces = []
  onData = (piece) => this.#pieces.push(piece)

  get answers() {
    return [...Buffer.concat(this.#pieces).toString().matchAll(/<<(.*?)>>/g)].map((match) => match[1])
  }

  async shows(...answers) {
    await until(() => this.answers.length >= answers.length)
    assert.deepEqual(this.answers, answers)
  }
}

const say = (words) => `printf '<%s>\\n' "<${words}>"`

async function openTerminal(sandbox, options) {
  const screen = new Screen()
  const handle = await sandbox.pty.create({ cols: 100, rows: 30, onData: screen.onData, ...options })
  return { screen, handle, type: (text) => sandbox.pty.sendInput(handle.pid, Buffer.from(text)) }
}

test('pty: the shell has its terminal, user, directory and variables', async (t) => {
  const sandbox = await sandboxFor(t, { envs: { A: '1' } })
  const { screen, handle, type } = await openTerminal(sandbox, { cwd: '/tmp', envs: { B: 'é' } })
  await type(`${say('$TERM $(whoami) $PWD $A $B $(stat -c %U $(tty))')}; exit 5\n`)
  await fails(handle.wait(), CommandExitError, { exitCode: 5 })
  await screen.shows('xterm-256color user /tmp 1 é user')
})

test('pty: resize changes the size that programs see', async (t) => {
  const sandbox = await sandboxFor(t)
  const { screen, handle, type } = await openTerminal(sandbox)
  await type(`${say('$(stty size)')}; ${awaitFile('resized')}; ${say('$(stty size)')}\n`)
  await screen.shows('30 100')
  await sandbox.pty.resize(handle.pid, { cols: 132, rows: 43 })
  await sandbox.files.write('resized', '')
  await screen.shows('30 100', '43 132')
})

test('pty: Ctrl-C stops the job and not the shell', async (t) => {
  const { screen, type } = await openTerminal(await sandboxFor(t))
  await type(`python3 -c 'print("<" + "<ready>" + ">", flush=True); import signal; signal.pause()' 2>/dev/null\n`)
  await screen.shows('ready')
  await type('\x03')
  await type(`${say('$?')}\n`)
  await screen.shows('ready', '130')
})

test('pty: reconnecting shows what was missed, in the same shell', async (t) => {
  const sandbox = await sandboxFor(t)
  const { screen, handle, type } = await openTerminal(sandbox)
  await type(`kept=yes; ${say('seen')}; ${awaitFile('left')}; ${say('missed')}; touch said\n`)
  await screen.shows('seen')
  await handle.disconnect()
  await sandbox.commands.run(`touch left; ${awaitFile('said')}`)

  const later = new Screen()
  const again = await sandbox.pty.connect(handle.pid, { onData: later.onData })
  await type(`${say('$kept')}; exit\n`)
  assert.equal((await again.wait()).exitCode, 0)
  await later.shows('missed', 'yes')
})

test('pty: kill ends the shell and its jobs', async (t) => {
  const sandbox = await sandboxFor(t)
  const { screen, handle, type } = await openTerminal(sandbox)
  await type(`sleep 600 & echo $! >job; ${say('started')}\n`)
  await screen.shows('started')
  const job = Number(await stdoutOf(sandbox, 'cat job'))
  assert.equal(await sandbox.pty.kill(handle.pid), true)
  await fails(handle.wait(), CommandExitError, { exitCode: -1 })
  await until(async () => !(await isAlive(sandbox, job)))
  assert.equal(await sandbox.pty.kill(handle.pid), false)
})
