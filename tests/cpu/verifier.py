"""Checks, after each pass of the cpu compiler, what that pass and the ones before it guarantee."""

from yarpgpu_cpu.compiler import PASSES
from yarpgpu_cpu.graph import Const, Var, all_blocks, predecessors
from yarpgpu_cpu.plan import UNIFORM

ORDER = [step.run.__name__ for step in PASSES]
SUCCESSORS = {"return": 0, "jump": 1, "barrier": 1, "yield": 1, "branch": 2}
SAME_WIDTH = "move add sub mul and or xor shl lshr ashr smin smax umin umax udiv sdiv urem srem".split()  # noqa: SIM905


class BrokenPass(Exception):
    pass


def verify(name, plan):
    """The `after` of `make_plan`."""
    for since, check in CHECKS:
        if ORDER.index(name) >= ORDER.index(since):
            for problem in check(plan):
                raise BrokenPass(f"after {name}, in {plan.variant}: {problem}")


def exits_and_widths(plan):
    for block in all_blocks(plan.kernel):
        if len(block.successors) != SUCCESSORS[block.exit]:
            yield f"{block} has {len(block.successors)} successors after a {block.exit}"
        if (block.exit == "branch") != (block.condition is not None and block.condition.bits == 1):
            yield f"{block} needs a condition of one bit exactly if it branches"
        for phi in block.phis:
            if any(value.bits != phi.result.bits for value in phi.incoming.values()):
                yield f"a phi of {block} mixes widths"
        for op in block.ops:
            if not _widths_fit(op, [arg.bits for arg in op.args], [result.bits for result in op.results]):
                yield f"the widths of a {op.kind} in {block} do not fit"


def _widths_fit(op, args, results):
    match op.kind:
        case "icmp":
            return args[0] == args[1] and results == [1]
        case "select":
            return args == [1, *results, *results]
        case "sext" | "zext":
            return args[0] < results[0]
        case "trunc":
            return args[0] > results[0]
        case "load":
            return results == [8 * op.detail.size] * op.detail.count
        case "store":
            return args[1:] == [8 * op.detail.size] * op.detail.count
        case "stores":
            return len(args) % (1 + op.detail.count) == 0
    return op.kind not in SAME_WIDTH or len({*args, *results}) == 1


def _nest(block):
    loop = block.loop
    while loop:
        yield loop
        loop = loop.parent


def loops(plan):
    blocks = plan.kernel.blocks
    if set(blocks) != set(all_blocks(plan.kernel)):
        yield "the listed blocks are not the reachable ones"
    if [block.index for block in blocks] != list(range(len(blocks))):
        yield "the blocks are not numbered in order"
    sources = predecessors(blocks)
    for block in blocks:
        own = block.loop
        if own and own.header is block:
            members = [other for other in blocks if own in _nest(other)]
            if not own.blocks == members == blocks[block.index : block.index + len(members)]:
                yield f"the loop at {block} does not list its blocks, or they are not contiguous"
            if len(sources[block]) != 2:
                yield f"the loop at {block} needs one entry and one back edge"
        for target in block.successors:
            if target.index <= block.index and not (own and (own.blocks[-1], own.header) == (block, target)):
                yield f"the edge from {block} to {target} leads backwards, and is not its loop's back edge"
            if any(block not in loop and target is not loop.header for loop in _nest(target)):
                yield f"{block} enters a loop at {target}, which is not its header"


def ssa(plan):
    sources, dominators, defined = predecessors(plan.kernel.blocks), {}, {}

    def use(value, block, user):
        if isinstance(value, Const):
            return
        if value not in defined or not dominators[block] >> defined[value].index & 1:
            yield f"{user} in {block} uses a value that is not defined on every path to it"
        elif defined[value].loop and block not in defined[value].loop:
            yield f"{user} in {block} uses a value that left its loop without a phi"

    def define(value, op, block):
        if value in defined:
            yield f"a value is defined twice, in {defined[value]} and {block}"
        if not isinstance(value, Var) or value.op is not op or value.block is not block:
            yield f"a value of {block} does not point back to its definition"
        defined[value] = block

    for block in plan.kernel.blocks:
        # A bit for each block. Back edges change nothing, since loops have one entry.
        common = -1 if block.index else 0
        for source in sources[block]:
            common &= dominators.get(source, -1)
        dominators[block] = common | 1 << block.index
        for phi in block.phis:
            yield from define(phi.result, None, block)
        for op in block.ops:
            if op.kind == "move":
                yield f"{block} still has a move"
            for arg in op.args:
                yield from use(arg, block, f"a {op.kind}")
            for result in op.results:
                yield from define(result, op, block)
        if block.condition is not None:
            yield from use(block.condition, block, "the branch")
    for block in plan.kernel.blocks:
        for phi in block.phis:
            if phi.incoming.keys() != set(sources[block]):
                yield f"a phi of {block} does not have one value for each predecessor"
            for source, value in phi.incoming.items():
                yield from use(value, source, "a phi's edge")


def slicing(plan):
    if plan.slicing.splits_warps and any(op.kind == "warp" for op in plan.kernel.ops()):
        yield "the kernel has a warp operation, but its slices are not warps"


def no_thread_indices(plan):
    for op in plan.kernel.ops():
        if op.kind == "special" and op.detail.startswith(("tid", "ntid", "laneid", "warpid")):
            yield f"%{op.detail} is still a special register"


def turns(plan):
    for block in plan.kernel.blocks:
        ordered = sum(op in plan.ordered for op in block.ops)
        if ordered > (block in plan.turns):
            yield f"{block} has an ordered access without a turn of its own"


def shapes(plan):
    for block in plan.kernel.blocks:
        for value in (*(phi.result for phi in block.phis), *(r for op in block.ops for r in op.results)):
            if value not in plan.shapes.known:
                yield f"a value of {block} has no shape"
        for op in block.ops:
            varies = any(plan.shapes[arg].stride is None for arg in op.args)
            if op.is_pure and varies and plan.shapes[op.results[0]].stride is not None:
                yield f"a {op.kind} in {block} has a stride, though an operand is varying"
        diverges = block.condition is not None and plan.shapes[block.condition] != UNIFORM
        if diverges != (block in plan.shapes.schedule.divergent):
            yield f"the schedule and the shape of the condition disagree on whether {block} diverges"


def load_groups(plan):
    for block, groups in plan.load_groups.items():
        for op in (op for group in groups for op in group.distances):
            if op not in block.ops or op.args[0] not in plan.roots or plan.shapes[op.args[0]].stride is None:
                yield f"a load group of {block} has a load that is elsewhere, has no root or is not affine"


def gathers(plan):
    for first, group in plan.gathers.items():
        ops = first.results[0].block.ops
        for op, distance in group.distances.items():
            if op not in ops[ops.index(first) :] or not 0 <= distance <= group.size - op.detail.total:
                yield "a gather comes before its group's first, in another block, or outside the group's word"


def sweeps(plan):
    for groups in plan.sweeps.accesses.values() if plan.sweeps else ():
        for op in (op for group in groups for op in group):
            if plan.sweeps.course(op.args[0]) is None or op.args[0] not in plan.roots or op.detail.volatile:
                yield "a sweep's check covers an access that is not steady, has no root or is volatile"


def storage(plan):
    if plan.live[plan.kernel.blocks[0]]:
        yield "a value is live at the kernel's entry"
    if not all(plan.shapes[value].guarded for value in plan.lazy):
        yield "a value without a guard is lazy"


CHECKS = [
    ("translate", exits_and_widths),
    ("structure", loops),
    ("to_ssa", ssa),
    ("choose_lanes", slicing),
    ("simplify_for_lanes", no_thread_indices),
    ("cut_turns", turns),
    ("find_shapes", shapes),
    ("group_loads", load_groups),
    ("group_gathers", gathers),
    ("choose_storage", storage),
    ("find_sweeps", sweeps),
]
"""Each check, and the pass from which it holds."""
