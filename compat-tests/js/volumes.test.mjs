import assert from 'node:assert/strict'
import { randomBytes, randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox, Volume, VolumeError, VolumePathNotFoundError } from 'e2b'
import { assertSameBytes, fails, stdoutOf } from './support.mjs'

test('volumes: one is filled, listed and destroyed', async () => {
  const volume = await Volume.create(randomUUID())
  assert.ok((await Volume.list()).some(({ volumeId }) => volumeId === volume.volumeId))
  await fails(Volume.create(volume.name), VolumeError, { message: /exists already/ })

  const bytes = randomBytes(1_000_000)
  await volume.makeDir('/a/b', { force: true })
  const written = await volume.writeFile('/a/b/blob', new Blob([bytes]).stream(), { mode: 0o640 })
  assert.deepEqual([written.type, written.size, written.mode], ['file', bytes.length, 0o640])
  const again = await Volume.connect(volume.volumeId)
  assertSameBytes(await again.readFile('/a/b/blob', { format: 'bytes' }), bytes)
  assert.equal((await volume.updateMetadata('/a/b', { uid: 7 })).uid, 7)
  assert.deepEqual((await volume.list('/a', { depth: 2 })).map(({ path }) => path), ['/a/b', '/a/b/blob'])

  await volume.remove('/a')
  assert.equal(await volume.exists('/a'), false)
  await fails(volume.readFile('/a/b/blob'), VolumePathNotFoundError)
  assert.equal(await Volume.destroy(volume.volumeId), true)
  assert.equal(await Volume.destroy(volume.volumeId), false)
})

test('volumes: a sandbox shares one with the client, and is outlived by it', async (t) => {
  const volume = await Volume.create(randomUUID())
  const sandbox = await Sandbox.create({ volumeMounts: { '/data': volume } })
  t.after(async () => {
    await sandbox.kill()
    await Volume.destroy(volume.volumeId)
  })
  assert.deepEqual((await sandbox.getInfo()).volumeMounts, [{ name: volume.name, path: '/data' }])

  await volume.writeFile('/note', 'client')
  assert.equal(await stdoutOf(sandbox, 'cat /data/note; echo -n " sandbox" >>/data/note'), 'client')
  await sandbox.kill()
  assert.equal(await volume.readFile('/note'), 'client sandbox')
})
