"""What /metrics reports."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self, waiting: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "bvcr_requests", "To /api/classify, by status.", ["status"], registry=registry
        )
        self.images = Counter("bvcr_images", "By verdict, or as an error.", ["verdict"], registry=registry)
        self.seconds = Histogram("bvcr_request_seconds", "From a request to its answer.", registry=registry)
        self.batches = Histogram(
            "bvcr_batch_images",
            "In one run of the model.",
            buckets=[2**x for x in range(7)],
            registry=registry,
        )
        Gauge("bvcr_queue_images", "Received, and not yet answered.", registry=registry).set_function(waiting)
        ProcessCollector(registry=registry)

    def counting(self, app: ASGIApp, path: str) -> ASGIApp:
        """Goes around the whole app, to see what the password and a crash answer too."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.requests.labels(message["status"]).inc()
                await send(message)

            await app(scope, receive, noting if scope.get("path") == path else send)

        return counted
