"""Ready-made allow-lists: arithmetic on arrays. Nothing here does I/O or takes a function.

That leaves out `load` and `save`, and also `numpy.pad`, `torch.compile`, `jax.jit` and `jax.vmap`.
"""

from collections.abc import Iterable
from typing import Any, get_args

from pydantic import ValidationError

from orchestrator.protocol.encoding import describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.slots import AllowList, Operator

_IN_ALL_THREE = """
    abs all amax amin any arange argmax argmin argsort broadcast_to ceil clip concatenate cos cumsum
    einsum exp expm1 eye float16 float32 floor full full_like inf int32 isfinite isnan linspace log
    log1p log2 logical_and logical_not logical_or matmul max maximum mean min minimum moveaxis ones
    ones_like outer pi prod reshape roll round sign sin sort split sqrt square squeeze stack std sum
    swapaxes tanh tensordot tile transpose tril triu var where zeros zeros_like linalg.norm
"""
_LIKE_NUMPY = "array asarray dot expand_dims newaxis power repeat shape take take_along_axis"
_MODULES = {
    "torch": {
        "torch": f"""{_IN_ALL_THREE}
            as_tensor bfloat16 bmm bool cat chunk clamp erf flatten gather index_select int64
            log_softmax logsumexp masked_fill numel permute pow relu repeat_interleave rsqrt sigmoid
            softmax take_along_dim tensor topk unsqueeze
        """,
        "torch.nn.functional": """
            avg_pool1d avg_pool2d conv1d conv2d cosine_similarity cross_entropy elu embedding gelu
            group_norm layer_norm leaky_relu linear log_softmax normalize one_hot pad relu rms_norm
            scaled_dot_product_attention silu softmax softplus
        """,
    },
    "numpy": {"numpy": f"{_IN_ALL_THREE} {_LIKE_NUMPY} float64 int64"},
    "jax": {
        "jax.numpy": f"{_IN_ALL_THREE} {_LIKE_NUMPY} bfloat16",
        "jax.nn": """
            dot_product_attention elu gelu leaky_relu log_softmax logsumexp one_hot relu sigmoid
            silu softmax softplus
        """,
        "jax.lax": "dot_general dynamic_slice dynamic_update_slice rsqrt stop_gradient top_k",
    },
}

READY_MADE = {
    library: frozenset(
        f"{module}.{name}" for module, names in modules.items() for name in names.split()
    )
    for library, modules in _MODULES.items()
}
ALL_READY_MADE = frozenset[str]().union(*READY_MADE.values())


def allow_list(words: Iterable[str]) -> AllowList:
    """Each word is a ready-made list, which brings every operator, or one operator or function."""
    functions: list[str] = []
    operators: list[Any] = []
    for word in words:
        if word in READY_MADE:
            functions += READY_MADE[word]
            operators += get_args(Operator)
        elif word in get_args(Operator):
            operators.append(word)
        else:
            functions.append(word)
    try:
        return AllowList(functions=tuple(functions), operators=tuple(operators))
    except ValidationError as error:
        cause = describe_invalid(error).partition(": ")[2].partition(";")[0]
        lists = ", ".join([*READY_MADE, *get_args(Operator)])
        advice = f"Give exact names, or any of: {lists}."
        raise BadInput("bad_allow_list", f"in the allow-list, {cause}", advice) from None


def beyond_ready_made(allow: AllowList) -> list[str]:
    return [name for name in allow.functions if name not in ALL_READY_MADE]
