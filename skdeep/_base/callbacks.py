"""Report a call of `fit` to scikit-learn's callbacks, as a tree of tasks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext, CallbackSupportMixin, ProgressBar
from sklearn.utils.metadata_routing import process_routing

from skdeep._typing import Attributes

type Metadata = Mapping[str, object]


def route_metadata(
    estimator: BaseEstimator,
    method: str,
    metadata: Metadata,
    sample_weight: object = None,
) -> dict[str, Metadata]:
    """Return the metadata that each callback hook requests, by the hook's name."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if not (metadata or weights):
        return {}
    if get_config()["enable_metadata_routing"]:
        return dict(process_routing(estimator, method, **metadata, **weights).callback)
    if metadata:
        raise TypeError(
            f"{type(estimator).__name__}.{method} got the keyword arguments "
            f"{sorted(metadata)}. It accepts them only as metadata for callbacks, "
            "after sklearn.set_config(enable_metadata_routing=True)."
        )
    # Without routing, scikit-learn passes the weights to any hook that accepts them.
    return dict.fromkeys(("on_fit_task_begin", "on_fit_task_end"), weights)


class CallbackDispatcher:
    """Notifies an estimator's callbacks of each task, and shows its progress bar.

    Use an instance once, inside a method decorated by ``with_callbacks``.
    ``get_snapshot`` returns the fitted attributes at the current point of training.
    """

    def __init__(
        self,
        estimator: CallbackSupportMixin,
        X: object = None,
        y: object = None,
        routed: Mapping[str, Metadata] = frozendict(),
        get_snapshot: Callable[[], Attributes] | None = None,
    ) -> None:
        self._estimator, self._routed = estimator, routed
        self._arguments = {"X": X, "y": y, "reconstruction_attributes": get_snapshot}
        self._contexts: list[CallbackContext] = []
        self.root_context: CallbackContext | None = None
        self.listeners: list[CallbackDispatcher] = []  # notified of the same tasks

    def begin_task(self, name: str, subtask_count: int | None = 0) -> None:
        """Begin a subtask of the current task, or the root task if there is none."""
        estimator, contexts = self._estimator, self._contexts
        # scikit-learn's developer API documents this method for estimators to call.
        create_root = estimator._init_callback_context  # noqa: SLF001
        create = contexts[-1].subcontext if contexts else create_root
        contexts.append(create(task_name=name, max_subtasks=subtask_count))
        self.root_context = contexts[0]
        metadata = self._routed.get("on_fit_task_begin")
        contexts[-1].call_on_fit_task_begin(
            estimator=estimator, metadata=metadata, **self._arguments
        )
        for listener in self.listeners:
            listener.begin_task(name, subtask_count)

    def end_task(self) -> bool:
        """End the current task, and return whether a callback requests a stop."""
        stop_requests = [listener.end_task() for listener in self.listeners]
        metadata = self._routed.get("on_fit_task_end")
        return self._contexts.pop().call_on_fit_task_end(
            estimator=self._estimator, metadata=metadata, **self._arguments
        ) or any(stop_requests)

    @contextmanager
    def run_task(self, name: str, subtask_count: int = 0) -> Iterator[None]:
        self.begin_task(name, subtask_count)
        yield
        self.end_task()

    def iter_subtasks[Item](
        self, name: str, item_name: str, items: Iterator[Item], item_count: int
    ) -> Iterator[Item]:
        """Yield the items, each inside a subtask of the task ``name``."""
        with self.run_task(name, item_count):
            for item in items:
                with self.run_task(item_name):
                    yield item

    @contextmanager
    def run_root_task(self, subtask_count: int) -> Iterator[None]:
        with ExitStack() as cleanup:
            if getattr(self._estimator, "verbose", 0):
                cleanup.enter_context(self._show_progress_bar())
            with self.run_task("fit", subtask_count):
                yield

    @contextmanager
    def delegate_fit(self, name: str, inner: BaseEstimator) -> Iterator[None]:
        """Run a task whose body fits the estimator ``inner``."""
        with self.run_task(name), ExitStack() as cleanup:
            if isinstance(inner, CallbackSupportMixin):
                context = self._contexts[-1]
                cleanup.enter_context(context.propagate_callback_context(inner))
            yield

    @contextmanager
    def _show_progress_bar(self) -> Iterator[None]:
        # scikit-learn does not set up a bar that belongs to a step of a Pipeline, so
        # the bar is attached to a separate object with the estimator's class name.
        bar = ProgressBar()
        owner = type(type(self._estimator).__name__, (CallbackSupportMixin,), {})()
        listener = CallbackDispatcher(owner.set_callbacks(bar))
        self.listeners.append(listener)
        try:
            yield
        finally:
            if listener.root_context is not None:
                bar.teardown(owner, listener.root_context)
