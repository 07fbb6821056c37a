// The builds begin from "base", or from TEST_IMAGE: tests/templates runs this file again, with a registry.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { BuildError, Sandbox, Template, waitForFile } from 'e2b'
import { fails, stdoutOf } from './support.mjs'

const { TEST_IMAGE: image, TEST_USERNAME: username, TEST_PASSWORD: password } = process.env

function begin(options) {
  return image ? Template(options).fromImage(image, { username, password }) : Template(options).fromTemplate('base')
}

async function build(template, name) {
  const log = []
  await Template.build(template, name, { onBuildLogs: (entry) => log.push(entry.message) })
  return log
}

test('templates: one is built with its files and its start command, and again from the cache', async (t) => {
  const context = await mkdtemp(join(tmpdir(), 'context-'))
  t.after(() => rm(context, { recursive: true }))
  const name = `js-${randomUUID()}`
  await writeFile(join(context, 'name'), name)
  const template = begin({ fileContextPath: context })
    .setWorkdir('/app')
    .copy('name', 'name')
    .setEnvs({ GREETING: 'hello' })
    .runCmd('echo "$GREETING $(cat name)" | tee said')
    .setStartCmd('echo $$ > pid.new; mv pid.new pid; sleep 3600; true', waitForFile('/app/pid'))

  assert.ok((await build(template, name)).includes(`hello ${name}`))
  assert.equal(await Template.exists(name), true)
  const sandbox = await Sandbox.create(name)
  t.after(() => sandbox.kill())
  assert.equal(await stdoutOf(sandbox, 'pwd; cat said; kill -0 $(cat pid)'), `/app\nhello ${name}\n`)
  assert.equal((await build(template, name)).filter((line) => line.startsWith('CACHED')).length, 5)
})

test('templates: a step that fails shows its output, and makes no template', async () => {
  const name = `js-${randomUUID()}`
  await fails(build(begin().runCmd('echo $((6 * 7)) >&2; exit 3'), name), BuildError, { message: /status 3\n42/ })
  assert.equal(await Template.exists(name), false)
})
