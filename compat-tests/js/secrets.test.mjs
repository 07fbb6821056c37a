import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { Secret, SecretError, SecretNotFoundError } from 'e2b'
import { fails } from './support.mjs'

test('secrets: one is created, listed, updated and destroyed', async () => {
  const name = randomUUID()
  const metadata = { team: 'a', 'alcove.hosts': 'api.example.com' }
  const made = await Secret.create(name, 'first', { metadata })
  assert.deepEqual(made.metadata, metadata)
  assert.deepEqual(await Secret.getInfo(made.secretId), made)
  assert.deepEqual((await Secret.list().nextItems()).find((secret) => secret.name === name), made)
  await fails(Secret.create(name, 'again'), SecretError, { message: /exists already/ })

  assert.equal((await Secret.update(name, 'second')).version, 2)
  assert.equal(await Secret.destroy(name), true)
  assert.equal(await Secret.destroy(name), false)
  await fails(Secret.getInfo(name), SecretNotFoundError)
})
