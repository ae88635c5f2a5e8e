"""Finds a model's stacks of layers, and each layer's feed-forward activations, without running it.

A *stack* is a list of layers. In a layer, the feed-forward activations are those inside a part that is
named like a feed-forward block, or else those that sit beside two linear maps. Whatever lies in attention,
a router, a convolution or an embedding is passed over, and so is everything outside a stack: poolers, heads.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from ..core.activation import BrownianReLU
from .tree import Node, is_pretrained

_ACTIVATION_KIND = re.compile(r"elu|silu|swish|mish|tanh|sigmoid|softplus|softsign|laplace", re.IGNORECASE)
_ACTIVATION_ATTRIBUTE = re.compile(r"^act(ivation)?$|(^|_)act(ivation)?_?(fn|func|function)$")
_NOT_ELEMENTWISE = re.compile(r"glu|mul|linear|identity|conv|norm|dropout|softmax", re.IGNORECASE)
_SQUASHING = re.compile(r"tanh$|sigmoid$", re.IGNORECASE)

_FEED_FORWARD, _OTHER = "feed-forward", "other"
# The first match gives a module's role. Class names begin with the family's, so only their ends count.
_ROLE_BY_CLASS = (
    (re.compile(r"(Attention|Attn|Router|Gate|Gating|Norm|Embeddings?|Conv(olution)?Module)$"), _OTHER),
    (
        re.compile(r"(MLP|Mlp|FFN|FF|FeedForward|Intermediate|Experts?|Mo[eE])(Block|Layer|Network)?$"),
        _FEED_FORWARD,
    ),
)
_ROLE_BY_ATTRIBUTE = (
    (re.compile(r"attention|attn|router|mixer|mamba|adapter|embed|squeeze|connection"), _OTHER),
    (re.compile(r"mlp|ffn|feed_?forward|intermediate|expert|moe|^ff(_|\d|$)", re.IGNORECASE), _FEED_FORWARD),
)


@dataclass(frozen=True)
class Layer:
    nodes: tuple[Node, ...]  # several only where PEFT has copied the layer
    activations: tuple[Node, ...]
    sealed: tuple[Node, ...]  # feed-forward blocks whose activation is written into their code


@dataclass(frozen=True)
class Stack:
    name: str
    layers: tuple[Layer, ...]


def find_stacks(root: Node) -> list[Stack]:
    """The model's stacks. A plain MLP has one, whose k-th layer is its k-th activation."""
    lists: dict[str, list[Node]] = defaultdict(list)
    for node in _layer_lists(root):
        # Hierarchical models (Swin) have a list for each stage, and these count as one stack.
        lists[re.sub(r"(?<![^.])\d+(?![^.])", "*", node.name)].append(node)
    stacks = [Stack(name, _layers(nodes)) for name, nodes in lists.items()]
    stacks = [stack for stack in stacks if any(layer.activations or layer.sealed for layer in stack.layers)]
    # Lists of small MLPs also serve as heads and projectors, so each tower keeps only its likeliest stacks.
    ranks = [(_tower(stack), _likeness(stack)) for stack in stacks]
    stacks = [
        stack
        for stack, (tower, likeness) in zip(stacks, ranks, strict=True)
        if likeness and all(other <= likeness for owner, other in ranks if owner is tower)
    ]
    if stacks or any(map(_is_pretrained, root.walk())):
        return stacks
    return _plain_stack(root)


def find_activations(node: Node) -> Iterator[Node]:
    """Every elementwise activation below `node`, in the order of definition."""
    for child in node.children:
        if _is_activation(child):
            yield child
        else:
            yield from find_activations(child)


def kind(activation: object) -> str:
    """The name of an activation's class or function."""
    function = getattr(activation, "func", activation)
    return getattr(function, "__name__", type(function).__name__)


def _is_activation(node: Node) -> bool:
    if isinstance(node.value, BrownianReLU):
        return True
    if isinstance(node.value, nn.Module) and node.value._modules:
        return False
    name = kind(node.value)
    named_so = _ACTIVATION_KIND.search(name) or _ACTIVATION_ATTRIBUTE.search(node.attribute)
    return bool(named_so) and not _NOT_ELEMENTWISE.search(name)


def _role(node: Node) -> str | None:
    if not isinstance(node.value, nn.Module):
        return None
    for table, text in ((_ROLE_BY_CLASS, type(node.value).__name__), (_ROLE_BY_ATTRIBUTE, node.attribute)):
        for pattern, role in table:
            if pattern.search(text):
                return role
    return None


def _is_list(node: Node) -> bool:
    if isinstance(node.value, nn.Sequential):
        classes = [type(child.value) for child in node.children if not _is_leaf(child)]
        return len(classes) == len(node.children) and (len(classes) == 1 or len(set(classes)) < len(classes))
    return isinstance(node.value, nn.ModuleList)


def _is_leaf(node: Node) -> bool:
    return _is_activation(node) or not any(isinstance(child.value, nn.Module) for child in node.children)


def _layer_lists(node: Node, *, nested: bool = False) -> list[Node]:
    """The innermost lists below `node` whose elements are whole layers, not parts of one."""
    if nested and (_role(node) is not None or _lists_parts(node)):
        return []
    if not _is_list(node):
        return [found for child in node.children for found in _layer_lists(child, nested=nested)]
    inner = [found for child in node.children for found in _layer_lists(child, nested=True)]
    return [found for found in inner if any(_layer((child,)).activations for child in found.children)] or [
        node
    ]


def _lists_parts(node: Node) -> bool:
    """Whether this is a list of one layer's parts, like T5's [attention, feed-forward]."""
    return _is_list(node) and any(_role(child) is not None or _is_leaf(child) for child in node.children)


def _layers(lists: list[Node]) -> tuple[Layer, ...]:
    copies: dict[str, list[Node]] = defaultdict(list)
    for node in lists:
        for child in node.children:
            copies[child.name].append(child)
    layers = tuple(_layer(tuple(nodes)) for nodes in copies.values())
    return _unrolled(layers, lists)


def _unrolled(layers: tuple[Layer, ...], lists: list[Node]) -> tuple[Layer, ...]:
    """ALBERT stores each group of layers once and runs it several times. Only its config says so."""
    configs = (vars(node.value).get("config") for node in lists[0].ancestors())
    config = next((config for config in configs if hasattr(config, "num_hidden_groups")), None)
    if config is None:
        return layers
    depth, groups = config.num_hidden_layers, config.num_hidden_groups
    size = len(layers) // groups
    return tuple(layers[index * groups // depth * size + k] for index in range(depth) for k in range(size))


def _layer(nodes: tuple[Node, ...]) -> Layer:
    named, beside, sealed = [], [], []
    for node, in_block in (part for layer in nodes for part in _parts(layer, _role(layer) == _FEED_FORWARD)):
        if not _is_activation(node):
            if _is_sealed(node):
                sealed.append(node)
        elif in_block:
            named.append(node)
        elif _sits_between_linears(node):
            beside.append(node)
    # A block without an activation may be half of one that has it elsewhere, as BERT's halves are.
    return Layer(nodes, tuple(named or beside), () if beside and not named else tuple(sealed))


def _parts(node: Node, in_block: bool) -> Iterator[tuple[Node, bool]]:
    """The nodes that may belong to a layer's feed-forward path, and whether a block so named holds each."""
    yield node, in_block
    for child in node.children:
        if _is_activation(child):
            yield child, in_block
        elif (role := _role(child)) != _OTHER:
            yield from _parts(child, in_block or role == _FEED_FORWARD)


def _is_sealed(node: Node) -> bool:
    if _role(node) != _FEED_FORWARD or any(find_activations(node)):
        return False
    return sum(parameter.ndim > 1 for parameter in node.value.parameters()) >= 2


def _sits_between_linears(node: Node) -> bool:
    assert node.parent is not None
    names = (type(sibling.value).__name__ for sibling in node.parent.children)
    return sum("Linear" in name or name == "Conv1D" for name in names) >= 2


def _likeness(stack: Stack) -> int:
    """How much like a transformer's the layers are: 2 if they attend, 1 if they only normalise."""
    holder = next(stack.layers[0].nodes[0].ancestors())
    siblings = holder.parent.children if holder.parent else []
    # XLM keeps attention, norms and feed-forward blocks in parallel lists.
    parallel = [node for node in siblings if _is_list(node) and _role(node) == _OTHER]
    nodes = [*(layer.nodes[0] for layer in stack.layers), *parallel]
    classes = " ".join({type(part.value).__name__ for node in nodes for part in node.walk()})
    return 2 if re.search("Attention|Attn", classes) else int("Norm" in classes)


def _tower(stack: Stack) -> Node | None:
    return next(filter(_is_pretrained, stack.layers[0].nodes[0].ancestors()), None)


def _is_pretrained(node: Node) -> bool:
    return is_pretrained(node.value)


def _plain_stack(root: Node) -> list[Stack]:
    activations = list(find_activations(root))
    # A closing sigmoid or tanh shapes the output; it is no hidden layer.
    if activations and _closes_the_model(activations[-1]):
        activations.pop()
    copies: dict[str, list[Node]] = defaultdict(list)
    for node in activations:
        copies[node.name].append(node)
    layers = tuple(Layer((), tuple(nodes), ()) for nodes in copies.values())
    return [Stack("", layers)] if layers else []


def _closes_the_model(node: Node) -> bool:
    last = all(step.parent is None or step.parent.children[-1] is step for step in (node, *node.ancestors()))
    own = getattr(node.value, "original", node.value)
    return last and isinstance(node.owner, nn.Sequential) and bool(_SQUASHING.search(kind(own)))
