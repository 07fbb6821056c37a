// What most apps do with a sandbox, in calls that every release of the JavaScript SDK has had since 1.13.
// The argument is the SDK's directory.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'

const require = createRequire(import.meta.url)
const { Sandbox, NotFoundError } = require(process.argv[2])
const { version } = require(`${process.argv[2]}/package.json`)
const first = version.startsWith('1.')

const sandbox = await Sandbox.create({ metadata: { app: 'flow' }, envs: { WHO: 'world' }, timeoutMs: 120_000 })
const { commands, files, sandboxId } = sandbox
const listed = async () =>
  (await (first ? Sandbox.list() : Sandbox.list().nextItems())).find((each) => each.sandboxId === sandboxId)
assert.ok(await sandbox.isRunning())
assert.deepEqual((await listed()).metadata, { app: 'flow' })
await sandbox.setTimeout(600_000)
const info = await sandbox.getInfo()
assert.ok(info.endAt - info.startedAt >= 600_000)

assert.equal((await commands.run('echo hello $WHO; whoami')).stdout, 'hello world\nuser\n')
await assert.rejects(commands.run('echo no >&2; exit 3'), { exitCode: 3, stderr: 'no\n' })

const screen = []
const terminal = await sandbox.pty.create({ rows: 24, cols: 91, onData: (data) => void screen.push(data) })
await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
await terminal.wait()
assert.match(Buffer.concat(screen).toString(), /24 91/)

await files.makeDir('site')
const change = Promise.withResolvers()
const watch = await files.watchDir('site', change.resolve)
await files.write('site/draft', new Uint8Array([0, 255]).buffer)
await files.rename('site/draft', 'site/data')
await files.write('site/index.html', 'preview')
assert.deepEqual([...(await files.read('site/data', { format: 'bytes' }))], [0, 255])
assert.deepEqual((await files.list('site')).map((entry) => entry.name).sort(), ['data', 'index.html'])
assert.equal((await change.promise).name, 'draft')
await watch.stop()
await assert.rejects(files.read('site/draft'), NotFoundError)

const server = await commands.run('python3 -m http.server -d site 8000', { background: true })
await server.disconnect()
await commands.run('until ss -Hltn sport = 8000 | grep -q .; do sleep 0.01; done')
if (!first) {
  await (sandbox.pause ?? sandbox.betaPause).call(sandbox)
  assert.equal((await listed()).state, 'paused')
}

const again = await Sandbox.connect(sandboxId)
assert.equal(await (await fetch(`https://${again.getHost(8000)}`)).text(), 'preview')
assert.ok((await again.commands.list()).some((each) => each.pid === server.pid))
assert.ok(await again.commands.kill(server.pid))

await again.kill()
assert.equal(await sandbox.isRunning(), false)
console.log(version)
