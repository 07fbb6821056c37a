"""The lab's name server. It knows every name that there is, so it also stands in for a recursive one."""

import asyncio

from dnslib import AAAA, CNAME, QTYPE, RCODE, RR, TXT, A, DNSError, DNSRecord

from tests.lab import plan
from tests.lab.record import Query
from tests.lab.services import Ends, Services, ends_of, streams

TTL = 0  # So that no cache hides a query, or a change of the records.


class Dns:
    def __init__(self, services: Services) -> None:
        self.events = services.events
        self.records = dict(plan.RECORDS)
        for port in (plan.DNS, plan.OTHER_DNS):
            services.udp(port, lambda data, ends: self.answer(data, ends, "udp"))
            services.tcp(port, streams(self.converse))

    def find(self, name: str) -> list[str] | str | None:
        labels = name.split(".")
        keys = [name, *(".".join(["*", *labels[start:]]) for start in range(1, len(labels)))]
        return next((self.records[key] for key in keys if key in self.records), None)

    def addresses(self, name: str) -> list[str]:
        found = self.find(name)
        return self.addresses(found) if isinstance(found, str) else found or []

    def answer(self, data: bytes, ends: Ends, protocol: str) -> bytes | None:
        try:
            query = DNSRecord.parse(data)
        except DNSError:
            return None
        name, kind = str(query.q.qname).lower().rstrip("."), query.q.qtype
        self.events.append(Query(*ends, protocol, name, QTYPE.get(kind), data))

        reply, owner = query.reply(), query.q.qname
        while isinstance(found := self.find(name), str):
            reply.add_answer(RR(owner, QTYPE.CNAME, ttl=TTL, rdata=CNAME(found)))
            owner = name = found
        if found is None:
            reply.header.rcode = RCODE.NXDOMAIN
        else:
            values = {QTYPE.A: [*map(A, found)], QTYPE.AAAA: [AAAA("2001:db8::1")], QTYPE.TXT: [*map(TXT, found)]}
            reply.add_answer(*(RR(owner, kind, ttl=TTL, rdata=value) for value in values.get(kind, [])))

        room = max([512, *(extra.rclass for extra in query.ar if extra.rtype == QTYPE.OPT)])
        if protocol == "udp" and len(reply.pack()) > room:
            reply = query.reply()
            reply.header.tc = 1
        return bytes(reply.pack())

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
            if (reply := self.answer(query, ends_of(writer), "tcp")) is None:
                return
            writer.write(len(reply).to_bytes(2) + reply)
