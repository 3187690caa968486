"""A kernel's class, and a name short enough to read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from perfci.text import clipped
from perfci.wire.diagnosis import KernelClass

MAX_READABLE_CHARS = 64
# All that tells kernels apart comes before their arguments.
CHARS_READ = 2000

# The first match wins: expert kernels also multiply matrices, and cache writes are not attention.
_CLASSES: tuple[tuple[KernelClass, str], ...] = (
    (
        "collective",
        r"[nr]ccl|msccl|nvshmem|deep_?ep|cross_device_reduce|quick_?reduce|"
        r"all_?(reduce|gather)|reduce_?scatter|all_?(to|2)_?all",
    ),
    ("copy", r"^mem(cpy|set)|and_cache|store_kv|set_kv_buffer"),
    (
        "experts",
        r"moe|expert|matmul_ogs|routing|bitmatrix|_topk_forward|finalize_matmul|topkgating",
    ),
    (
        "attention",
        r"attention|attn|flash(?!infer)|fmha|mla(?!yout)|(batch|single)_?(decode|prefill)|"
        r"merge_?state|reduce_segments|kv_indices",
    ),
    ("normalization", r"norm(?!al)|_rms_|rsqrt|bn_fw"),
    (
        "matrix product",
        r"(?<!fb)gemm|gemv|matmul|^cijk_|nvjet|xmma|wmma|marlin|machete|splitk|_mm(_|\b)",
    ),
    ("copy", r"copy|memcpy|memset"),
)
# torch.compile names its pointwise kernels and reductions for the operators around them too.
_FUSED = re.compile(r"triton_(poi|red|per)_fused")
_CLASSES_OF_FUSED = ("normalization", "copy")
_RETURN_TYPE = re.compile(r"^(void|std::enable_if<.*?>::type) ")
_GENERIC = re.compile(
    r"(\w*elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|"
    r"(device_)?[kK]ernel\d?|kentry)"
)
_UNINFORMATIVE = re.compile(
    r"gpu_kernel\w*|\w*ReduceOp|func_wrapper_t|TensorListMetadata|enable_sm\w+|[AB]?U?naryFunctor|"
    r"BinaryFunctor|native|anonymous|namespace|cutlass|ck_tile|flash|float|double|unsigned|"
    r"false|true|const|kernel|BFloat16|\w{1,4}"
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_TENSILE = re.compile(r"(Cijk_[A-Za-z]+_[A-Za-z]+)_\w*?(MT\d+x\d+x\d+)")
# Not the digits of a literal (Li128E), a substitution (S2_) or a number type (DF16b).
_LENGTH = re.compile(r"(?<![\dS])(?<!L[a-z])(?<!DF)([1-9]\d{0,2})(?=[A-Za-z_])")
_WORD = re.compile(r"[^\W_]+")


def class_of(name: str) -> KernelClass:
    words = " ".join(_identifiers(name)).lower()
    classes = [each for each in _CLASSES if each[0] in _CLASSES_OF_FUSED or not _FUSED.match(name)]
    # Template arguments may name anything, so they count only where the function does not tell.
    for text in (_readable(name).lower(), words):
        for kernel_class, pattern in classes:
            if re.search(pattern, text):
                return kernel_class
    return "other"


def readable_names(names: Iterable[str]) -> dict[str, str]:
    """Kernels that would read alike get the first words in which their whole names differ."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_readable(name)].append(name)
    readable = {}
    for short, group in alike.items():
        words = {name: _WORD.findall(name[:CHARS_READ]) for name in group}
        for name, extra in _distinguishing_words(words, 0):
            readable[name] = f"{short} [{' '.join(extra)}]" if extra else short
    return readable


def _distinguishing_words(
    words: dict[str, list[str]], depth: int
) -> Iterator[tuple[str, list[str]]]:
    places = range(max(map(len, words.values())))
    differing = (at for at in places if len({(*each[at : at + 1],) for each in words.values()}) > 1)
    at = next(differing, None)
    if at is None or depth == 3:
        yield from ((name, []) for name in words)
        return
    groups: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, each in words.items():
        groups["".join(each[at : at + 1])][name] = each
    for word, group in groups.items():
        for name, later in _distinguishing_words(group, depth + 1):
            yield name, [word[-24:], *later] if word else later


def _readable(name: str) -> str:
    name = name[:CHARS_READ]
    if tensile := _TENSILE.match(name):
        return f"{tensile[1]} {tensile[2]}"
    if name.startswith("_Z"):
        identifiers = _identifiers(name)
        # The function ends the first run of names; its template arguments follow an I.
        qualified = _mangled_identifiers(name, first_run=True)
        function, arguments = "".join(qualified[-1:]) or name, identifiers[len(qualified) :]
    elif name.startswith(("Memcpy", "Memset")):
        function, arguments = name, []
    else:
        plain = _RETURN_TYPE.sub("", name).replace("(anonymous namespace)::", "")
        qualified_name, *rest = re.split(r"[<(]", plain, maxsplit=1)
        function = qualified_name.rpartition("::")[2].strip() or name
        arguments = _IDENTIFIER.findall("".join(rest))
    informative = next((each for each in arguments if not _UNINFORMATIVE.fullmatch(each)), None)
    if informative and _GENERIC.fullmatch(function):
        function = f"{function}<{informative}>"
    return clipped(function, MAX_READABLE_CHARS) or "(unnamed)"


def _identifiers(name: str) -> list[str]:
    name = name[:CHARS_READ]
    return _mangled_identifiers(name) if name.startswith("_Z") else _IDENTIFIER.findall(name)


def _mangled_identifiers(name: str, *, first_run: bool = False) -> list[str]:
    """Read the length-prefixed names by hand, since demanglers fail on GPUs' number types."""
    identifiers: list[str] = []
    at = 0
    while found := _LENGTH.search(name[at:]):
        if first_run and identifiers and found.start():
            break
        start = at + found.end()
        at = start + int(found[1])
        identifiers.append(name[start:at])
    return identifiers
