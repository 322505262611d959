"""The base class of the kinds that are called over HTTP."""

from abc import abstractmethod
from dataclasses import replace

from unseat.models.endpoint import Endpoint
from unseat.models.kinds.base import ModelContext, ModelSource
from unseat.models.model import LIMIT, Caller, Model
lazy from unseat.models.service import ServiceClient


class ServiceSource(ModelSource):
    """A subclass supplies an `Endpoint`, and inherits concurrency, timeouts and retries."""

    is_live = True

    @abstractmethod
    def open_endpoint(self, name: str, context: ModelContext) -> Endpoint:
        """Return the endpoint. Raise `InputError` if it needs a field that requests lack."""

    def open_model(self, name: str, context: ModelContext) -> Model:
        client = self._open_client(name, context)
        return Model("service", tuple(client.fields), client.predict)

    def open_caller(self, name: str, context: ModelContext) -> Caller:
        fields = [*context.request_fields, LIMIT]
        return self._open_client(name, replace(context, request_fields=fields))

    def _open_client(self, name: str, context: ModelContext) -> ServiceClient:
        endpoint = self.open_endpoint(name, context)
        return ServiceClient(name, endpoint, context.http, context.request_fields, context.depth)
