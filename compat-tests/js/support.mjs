// What the tests share. Files run side by side against one server, so a test looks only at sandboxes that it made.
import assert from 'node:assert/strict'
import { setTimeout as pause } from 'node:timers/promises'
import { Sandbox } from 'e2b'

assert.ok(process.env.E2B_API_URL, 'these tests need an alcove: run them with `sudo scripts/test js`')

/** A sandbox that is killed when the test ends. */
export async function sandboxFor(t, options = {}) {
  const sandbox = await Sandbox.create(options)
  t.after(() => sandbox.kill())
  return sandbox
}

export async function until(condition) {
  const deadline = Date.now() + 30_000
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `never came true: ${condition}`)
    await pause(10)
  }
}

export async function stdoutOf(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout
}

export async function isAlive(sandbox, pid) {
  return sandbox.files.exists(`/proc/${pid}`)
}

/** A shell command that goes on only once the test has made that file. */
export const awaitFile = (path) => `until [ -e ${path} ]; do sleep 0.01; done`

/** The promise must fail with exactly this class, and with these properties. */
export async function fails(promise, type, properties = {}) {
  await assert.rejects(promise, (error) => {
    assert.equal(error.constructor, type, error.stack)
    return true
  })
  await assert.rejects(promise, { name: /./, ...properties })
}

/** Compares without printing megabytes when they differ. */
export function assertSameBytes(actual, expected) {
  assert.equal(actual.length, expected.length)
  assert.ok(Buffer.compare(actual, expected) === 0, 'the bytes differ')
}
