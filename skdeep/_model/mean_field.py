"""Deterministic inference: feed-forward passes and mean field."""

from collections.abc import Sequence

from skdeep._backends import ABSENT, Array
from skdeep._model.boltzmann_machine import EVEN, ODD, BoltzmannMachine, Fields, States

_TOLERANCE = 1e-4
_MAX_SWEEP_COUNT = 200
_COMPACTION_FRACTION = 0.6  # with fewer unconverged rows, they are iterated separately


def _get_offset_row(machine: BoltzmannMachine, layer: int) -> Array | None:
    if not 0 <= layer < len(machine.offsets):
        return None
    return machine.offsets[layer][None]


def compute_feed_forward_bias(machine: BoltzmannMachine, layer: int) -> Array:
    """Return a layer's bias plus the input from the layer above at its offset."""
    backend, above = machine.backend, _get_offset_row(machine, layer + 1)
    if above is None:
        return machine.biases[layer]
    top_down = backend.dot_rows(machine.weights[layer], above)
    return machine.biases[layer] + backend.cast(top_down)


def propagate_up(stack: Sequence[BoltzmannMachine], visible: Array) -> States:
    """Return the input and the means of one upward pass (Montavon et al. 2012, 2.2)."""
    states = [visible]
    for machine in stack:
        for layer in range(1, len(machine)):
            bias = compute_feed_forward_bias(machine, layer)
            states.append(machine.compute_conditional(layer, states[-1], None, bias)[0])
    return states


def compute_output_field(network: BoltzmannMachine, rows: Array) -> Array:
    """Return the last layer's field: logits, or the values of linear outputs."""
    last = len(network) - 1
    for layer in range(1, last):
        rows = network.compute_conditional(layer, rows, None)[0]
    return network.compute_field(last, rows, None)


def propagate_down(
    stack: Sequence[BoltzmannMachine], states: Array, depth: int | None = None
) -> Array:
    """Return the visible means of one downward pass from the layer ``depth``.

    The first hidden layer has depth 1, and None is the top layer.
    """
    steps = [(machine, layer) for machine in stack for layer in range(len(machine) - 1)]
    for machine, layer in reversed(steps[:depth]):
        bias = machine.compute_field(layer, _get_offset_row(machine, layer - 1), None)
        states = machine.compute_conditional(layer, None, states, bias)[0]
    return states


def run_mean_field(
    machine: BoltzmannMachine,
    visible: Array,
    sweep_count: int | None = None,
    tolerance: float = _TOLERANCE,
) -> States:
    """Iterate the mean-field equations from an upward pass, and return all means.

    Only changes above ``tolerance`` are propagated. Late sweeps are then sparse
    products, and each row converges independently of the others. With ``sweep_count``,
    exactly that many sweeps run, and the host never waits for the device.
    """
    backend, top = machine.backend, len(machine) - 1
    if top == 1:
        return propagate_up([machine], visible)
    states, fields = [visible], {}
    for layer in range(1, top + 1):
        fields[layer] = machine.compute_field(layer, states[-1], None)
        top_down = compute_feed_forward_bias(machine, layer) - machine.biases[layer]
        states.append(machine.compute_mean(layer, fields[layer] + top_down))
    for layer in range(1, top):
        backend.add_product(fields[layer], states[layer + 1], machine.weights[layer].T)

    if sweep_count is None:
        _iterate_to_convergence(machine, states, fields, tolerance, _MAX_SWEEP_COUNT)
    for remaining_count in reversed(range(sweep_count or 0)):
        _run_sweep(machine, states, fields, tolerance, is_last=not remaining_count)
    return states


def _run_sweep(
    machine: BoltzmannMachine,
    states: States,
    fields: Fields,
    tolerance: float,
    is_last: bool,
) -> list[Array]:
    """Update each hidden layer and its neighbors' fields, and return the changes."""
    backend, weights, changes = machine.backend, machine.weights, []
    for layer in (*machine.get_layers(ODD), *machine.get_layers(EVEN)[1:]):
        mean = machine.compute_mean(layer, backend.copy(fields[layer]))
        change = backend.update_above_tolerance(states[layer], mean, tolerance)
        changes.append(change)
        if is_last and layer % 2 == EVEN:
            continue  # the neighbors' fields will not be read again
        if layer + 1 in fields:
            backend.add_product(fields[layer + 1], change, weights[layer])
        if layer - 1 in fields:
            backend.add_product(fields[layer - 1], change, weights[layer - 1].T)
    return changes


def _iterate_to_convergence(
    machine: BoltzmannMachine,
    states: States,
    fields: Fields,
    tolerance: float,
    max_sweep_count: int,
) -> None:
    backend = machine.backend
    for remaining_count in reversed(range(max_sweep_count)):
        changes = _run_sweep(machine, states, fields, tolerance, not remaining_count)
        distances = sum(backend.dot_rows(change, change) for change in changes)
        (active,) = backend.xp.nonzero(distances)
        if not len(active):
            return
        if len(active) < _COMPACTION_FRACTION * len(changes[0]):
            subset = [ABSENT, *(means[active] for means in states[1:])]
            subset_fields = {layer: field[active] for layer, field in fields.items()}
            _iterate_to_convergence(
                machine, subset, subset_fields, tolerance, remaining_count
            )
            for means, converged in zip(states[1:], subset[1:], strict=True):
                means[active] = converged
            return


def infer_layers(stack: Sequence[BoltzmannMachine], visible: Array) -> States:
    """Return every layer's means: by mean field in a DBM, otherwise by one pass."""
    states = [visible]
    for machine in stack:
        states += run_mean_field(machine, states[-1], machine.sweep_count or None)[1:]
    return states


def reconstruct_visible(stack: Sequence[BoltzmannMachine], visible: Array) -> Array:
    """Return the visible means after `infer_layers` and one downward pass."""
    *lower, top = stack
    hidden = infer_layers(stack, visible)[len(stack)]
    return propagate_down(lower, top.compute_conditional(0, None, hidden)[0])
