"""Whose work a call is: its workflow, tenant and user, and the process that `tripcoil run` started."""

from zlib import crc32

from msgspec import Struct

from tripcoil.collector.dialects.base import END, SpanCall
from tripcoil.collector.dialects.values import Lookup, first_name, name, nothing
from tripcoil.collector.records import Attributes
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Kind

_HOST = ("service.name", "service.instance.id", "host.name")


class Labels(Struct, gc=False):
    workflow: str = ""
    tenant: str = ""
    user: str = ""
    run: str = ""
    host: int = 0
    service: str = ""


class Labeller:
    """For the calls of one request. A session keeps the first labels that it hears, so most spans need not be asked."""

    def __init__(self, policy: Policy) -> None:
        self._workflow, self._tenant, self._user = policy.attributes.label_keys()
        self._by_resource: dict[int, Labels] = {}
        self._by_kin: dict[tuple[int, str, str, Kind], Labels] = {}

    def labels_of(self, call: SpanCall) -> Labels:
        span = call.span
        kin = id(span.resource), span.trace_id, call.session, call.kind
        if (labels := self._by_kin.get(kin)) is None or call.kind is END:
            labels = self._of_resource(span.resource)
            if call.metadata is not nothing:
                labels = self._read(call.metadata, labels)
            labels = self._by_kin[kin] = self._read(span.attributes.get, labels)
        return labels

    def _of_resource(self, resource: Attributes) -> Labels:
        if (labels := self._by_resource.get(id(resource))) is None:
            defaults = Labels(workflow=name(resource.get("service.name")), run=name(resource.get("tripcoil.run")))
            defaults.service = defaults.workflow
            defaults.host = crc32(repr([name(resource.get(key)) for key in _HOST]).encode()) >> 1
            labels = self._by_resource[id(resource)] = self._read(resource.get, defaults)
        return labels

    def _read(self, get: Lookup, defaults: Labels) -> Labels:
        return Labels(
            first_name(get, self._workflow) or defaults.workflow,
            first_name(get, self._tenant) or defaults.tenant,
            first_name(get, self._user) or defaults.user,
            defaults.run,
            defaults.host,
            defaults.service,
        )
