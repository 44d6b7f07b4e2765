"""Cuts a matrix product into chunks for the threads, and each chunk into blocks for the cache.

An *index* is a count of axes, then the extent and the stride in bytes of each, innermost first.
An *operand* is four words: its data, and the indices of its batch, its lines and its terms. The
lines of the left operand are the result's rows, and those of the right one its columns.

How the terms are grouped depends on the extents alone, so no result depends on the threads.

    for each block of columns, for each block of terms:  pack it;  for each six rows:  tiles
"""

from __future__ import annotations

from pijit.ge import flags, threads
from pijit.ge.libc import aligned_alloc, free, memset
from pijit.ge.llvm import Code, Reg
from pijit.ge.products.registers import (
    ADD,
    FEW_ROWS,
    ITEM_SIZE,
    LANES,
    LOW_TILES,
    PACK_PANEL,
    PACK_ROWS,
    ROWS,
    SCATTER,
    TILES,
    TRANSPOSE,
)
from pijit.ge.systems import (
    CACHE_LINE,
    WORD,
    Intrinsic,
    address,
    atomic_swap,
    buffer,
    call,
    frequent,
    load,
    routine,
    static,
    store,
)

# What becomes of the result's elements. Those that overlap are reached by several positions of
# one matrix, so only the batch can be shared among threads.
STORES, ADDS, OVERLAPS = range(3)
NO_MEMORY = 1 << 8  # beside the floating-point flags

_DATA, _BATCH, _LINES, _TERMS = range(0, 4 * WORD, WORD)
_ROWS, _COLUMNS = _LINES, _TERMS  # of the result

_MAX_DEPTH = 320  # terms in a block: the rows of a tile and one panel fit the first cache
_BLOCK_BYTES = 192 << 10  # of packed panels, which stay in the second
_MAX_COLUMNS = 1024
_GROUP = 8 * ROWS  # rows that are located, and perhaps packed, together
_STREAMS = 32  # lines of memory that packing follows at once
_NEAR_BYTES = 128  # terms that lie further apart waste the cache, unless they are packed
_CHUNK_CYCLES = 25_000
_CHUNKS_PER_WORKER = 2
# A small result with many terms is summed in parts, which threads can share.
_MAX_PARTS, _PARTIAL_ELEMENTS, _LEAST_PART = 16, 1 << 17, 256

# The words of a job. Each of the four dimensions has an extent, and a step from chunk to chunk.
_TABLE, _MODE, _WATCHED, _PARTIAL, _PITCH, _DEPTH = range(0, 6 * WORD, WORD)
_LEFT, _RIGHT, _RESULT = range(6 * WORD, 18 * WORD, 4 * WORD)
_ALL_COLUMNS, _ALL_ROWS, _ALL_ITEMS, _ALL_TERMS = range(18 * WORD, 26 * WORD, 2 * WORD)
_STEP, _JOB_BYTES = WORD, 26 * WORD

# A worker's memory: tables of offsets, with the length of the dense run at each, and the panels.
_TERM_BYTES, _COLUMN_BYTES, _ROW_BYTES = _MAX_DEPTH * WORD, _MAX_COLUMNS * WORD, _GROUP * WORD
_LEFT_TERMS, _RIGHT_TERMS, _TERM_RUNS, _PACKED_TERMS = range(0, 4 * _TERM_BYTES, _TERM_BYTES)
_RIGHT_LINES, _LINE_RUNS, _TARGET_COLUMNS, _COLUMN_RUNS, _LEFT_LINES = (
    4 * _TERM_BYTES + n * _COLUMN_BYTES for n in range(5)
)
_ROW_RUNS, _TARGET_ROWS, _PACKED_LINES, _PACKED_ROWS = (
    _LEFT_LINES + n * _ROW_BYTES for n in range(1, 5)
)
_PANELS = _PACKED_ROWS + _GROUP * _MAX_DEPTH * WORD
_SPACE_BYTES = _PANELS + _BLOCK_BYTES + 64 * CACHE_LINE  # Transposing writes past the end.
_SPACES = static(threads.MAX_WORKERS * CACHE_LINE)

clear_flags, read_flags = Intrinsic(flags.clear), Intrinsic(flags.read)


@Intrinsic
def _quotient(code: Code, count: Reg, size: Reg) -> Reg:
    """Of two numbers that are not negative, which spares the correction of `//`."""
    return code.binary("udiv", count, size)


@Intrinsic
def _pieces(code: Code, count: Reg, size: Reg) -> Reg:
    return code.binary("udiv", count + size - 1, size)


# Indices


@frequent
def _extent(index: int) -> int:
    extent = 1
    for axis in range(load(index)):
        extent *= load(index + (2 * axis + 1) * WORD)
    return extent


@frequent
def _run(index: int, size: int) -> int:
    """How many elements at the start of an index are neighbours in memory."""
    length = 1
    for axis in range(load(index)):
        if load(index + (2 * axis + 2) * WORD) != length * size:
            break
        length *= load(index + (2 * axis + 1) * WORD)
    return max(length, 1)


@frequent
def _locate(index: int, position: int) -> int:
    offset, axis = 0, index + WORD
    while position >= load(axis):
        outer = _quotient(position, load(axis))
        offset += (position - outer * load(axis)) * load(axis + WORD)
        position, axis = outer, axis + 2 * WORD
    return offset + position * load(axis + WORD)


@frequent
def _list(table: int, index: int, start: int, count: int) -> None:
    """Write the offsets of some positions."""
    extent, stride, end = load(index + WORD), load(index + 2 * WORD), table + count * WORD
    while table < end:
        offset, length = _locate(index, start), extent - start % extent
        for _ in range(min(length * WORD, end - table) >> 3):
            store(table, offset)
            table, offset = table + WORD, offset + stride
        start += length


@frequent
def _list_runs(runs: int, table: int, count: int, size: int) -> None:
    length, following = 0, 0
    for at in range((count - 1) * WORD, -WORD, -WORD):
        length = length + 1 if load(table + at) + size == following else 1
        following = load(table + at)
        store(runs + at, length)


@frequent
def _list_steps(table: int, count: int, step: int) -> None:
    for position in range(count):
        store(table + position * WORD, position * step)


# One chunk


@frequent
def _pack(
    copy: int, panels: int, width: int, size: int, source: int, lines: int, runs: int, count: int,
    terms: int, depth: int,
) -> None:  # fmt: skip
    """Copy `count` lines to panels of `width`, a run of neighbours at a time."""
    apart = width * depth * size
    for term in range(0, depth, _STREAMS):
        some, offsets = min(depth - term, _STREAMS), terms + term * WORD
        panel, lane, line = panels + term * width * size, 0, 0
        while line < count:
            end = lane + load(runs + line * WORD)
            end = min(end, width) if lane or end < width else _quotient(end, width) * width
            call(copy, panel, source + load(lines + line * WORD), offsets, some, lane, end, apart)
            line, lane = line + end - lane, end
            while lane >= width:
                panel, lane = panel + apart, lane - width


@frequent
def _packing_cost(operand: int, size: int, lanes: int, transposes: int) -> int:
    """In sixteenths of a cycle for each element."""
    if transposes:
        return _quotient(48, min(_run(load(operand + _TERMS), size), lanes))
    return _quotient(48, min(_run(load(operand + _LINES), size), 2 * lanes))


@frequent
def _is_scattered(operand: int) -> int:
    stride = load(load(operand + _TERMS) + 2 * WORD)
    return max(stride, -stride) > _NEAR_BYTES


@frequent
def _pack_right(job: int, space: int, source: int, width: int, depth: int, transposes: int) -> None:
    table, terms = load(job + _TABLE), space + _RIGHT_TERMS
    size, lanes = load(table + ITEM_SIZE), load(table + LANES)
    panels, lines = space + _PANELS, space + _RIGHT_LINES
    if not transposes:
        copy, runs = load(table + PACK_PANEL), space + _LINE_RUNS
        _pack(copy, panels, 2 * lanes, size, source, lines, runs, width, terms, depth)
        return
    for first in range(0, width, lanes):
        half = panels + ((first & ~lanes) * depth + (first & lanes)) * size
        some, runs = lines + first * WORD, space + _TERM_RUNS
        call(load(table + TRANSPOSE), half, source, some, width - first, terms, runs, depth)


@frequent
def _multiply_group(
    table: int, space: int, left: int, packs: int, height: int, width: int, depth: int,
    target: int, adds: int,
) -> None:  # fmt: skip
    """A group of rows times the packed panels."""
    size, lanes = load(table + ITEM_SIZE), load(table + LANES)
    lines, terms = space + _LEFT_LINES, space + _LEFT_TERMS
    if packs:
        copy, packed, runs = load(table + PACK_ROWS), space + _PACKED_ROWS, space + _ROW_RUNS
        _pack(copy, packed, ROWS, size, left, lines, runs, height, terms, depth)
        left, lines, terms = packed, space + _PACKED_LINES, space + _PACKED_TERMS
        for row in range(height):
            store(lines + row * WORD, (row + _quotient(row, ROWS) * ROWS * (depth - 1)) * size)
    wide = min((width + lanes - 1) & -2 * lanes, width)  # The rest fits one vector.
    # Low tiles take what would leave a high one more than a row short.
    rest = height - _quotient(height, ROWS) * ROWS
    low = 0 if rest > FEW_ROWS else min(rest + ROWS, height) if 0 < rest <= 2 else rest
    for is_low in range(low == height, 1 + (low > 0)):
        tiles = table + (LOW_TILES if is_low else TILES)
        skipped, count = (height - low) * WORD * is_low, low if is_low else height - low
        for narrow in range(not wide, 1 + (wide < width)):
            start, stop = wide if narrow else 0, width if narrow else wide
            call(
                load(tiles + narrow * WORD), left, lines + skipped, terms, depth, space + _PANELS,
                target, space + _TARGET_ROWS + skipped, space + _TARGET_COLUMNS, count,
                start, stop, adds, space + _COLUMN_RUNS,
            )  # fmt: skip


@frequent
def _share_of(dimension: int, chunk: int, limits: int) -> int:
    """Note where a chunk starts and stops along one dimension. Returns its number in the others."""
    extent, step = load(dimension), load(dimension + _STEP)
    others = _quotient(chunk, max(_pieces(extent, step), 1))
    start = (chunk - others * _pieces(extent, step)) * step
    store(limits, min(start, extent))
    store(limits + WORD, min(start + step, extent))
    return others


@frequent
def _multiply_block(
    job: int, space: int, limits: int, width: int, depth: int, transposes: int, result: int,
    adds: int,
) -> None:  # fmt: skip
    """All of a chunk's matrices and rows, for the columns and terms that the tables list."""
    table, left, right = load(job + _TABLE), job + _LEFT, job + _RIGHT
    size, first_row, last_row = load(table + ITEM_SIZE), load(limits), load(limits + WORD)
    packs = _is_scattered(left) and _run(load(left + _LINES), size) >= ROWS
    packs, listed = packs and width > 4 * load(table + LANES), -1
    if packs:
        _list_steps(space + _PACKED_TERMS, depth, ROWS * size)
    for item in range(load(limits + 2 * WORD), load(limits + 3 * WORD)):
        source = load(right + _DATA) + _locate(load(right + _BATCH), item)
        _pack_right(job, space, source, width, depth, transposes)
        source = load(left + _DATA) + _locate(load(left + _BATCH), item)
        target = load(result + _DATA) + _locate(load(result + _BATCH), item)
        for row in range(first_row, last_row, _GROUP):
            height = min(last_row - row, _GROUP)
            if row != listed:
                _list(space + _LEFT_LINES, load(left + _LINES), row, height)
                _list(space + _TARGET_ROWS, load(result + _ROWS), row, height)
                _list_runs(space + _ROW_RUNS, space + _LEFT_LINES, height if packs else 0, size)
                listed = row
            _multiply_group(table, space, source, packs, height, width, depth, target, adds)


@frequent
def _describe_part(job: int, part: int, result: int) -> None:
    """Make `result` the dense operand that gets one part of the sum. Its indices follow it."""
    size, pitch = load(load(job + _TABLE) + ITEM_SIZE), load(job + _PITCH)
    store(result + _DATA, load(job + _PARTIAL) + part * pitch * load(job + _ALL_ROWS))
    for field in range(1, 4):
        index = result + (1 + 3 * field) * WORD
        store(result + field * WORD, index)
        store(index + WORD, 1 << 40)
        store(index + 2 * WORD, size if field * WORD == _COLUMNS else pitch)


@frequent
def _work(job: int, chunk: int, space: int) -> None:
    table, left, right, result = load(job + _TABLE), job + _LEFT, job + _RIGHT, job + _RESULT
    size, lanes = load(table + ITEM_SIZE), load(table + LANES)
    limits, mode = buffer(8 * WORD), load(job + _MODE)
    for dimension in range(4):
        part = chunk
        chunk = _share_of(job + _ALL_COLUMNS + 2 * dimension * WORD, part, limits + 16 * dimension)
    if load(job + _PARTIAL):
        result, mode = buffer(13 * WORD), STORES
        _describe_part(job, part, result)
    first_column, last_column = load(limits), load(limits + WORD)
    first_term, last_term = load(limits + 6 * WORD), load(limits + 7 * WORD)
    transposes = _packing_cost(right, size, lanes, True) < _packing_cost(right, size, lanes, False)
    most = min(_quotient(_BLOCK_BYTES, load(job + _DEPTH) * size), _MAX_COLUMNS) & -2 * lanes
    step = _even_step(last_column - first_column, most, 2 * lanes)
    listed = -1
    for column in range(first_column, last_column, step):
        width = min(last_column - column, step)
        _list(space + _RIGHT_LINES, load(right + _LINES), column, width)
        _list_runs(space + _LINE_RUNS, space + _RIGHT_LINES, 0 if transposes else width, size)
        _list(space + _TARGET_COLUMNS, load(result + _COLUMNS), column, width)
        _list_runs(space + _COLUMN_RUNS, space + _TARGET_COLUMNS, width, size)
        # A sum of no terms still has to be stored.
        for term in range(first_term, max(last_term, 1), load(job + _DEPTH)):
            depth = min(last_term - term, load(job + _DEPTH))
            if term != listed:
                _list(space + _LEFT_TERMS, load(left + _TERMS), term, depth)
                _list(space + _RIGHT_TERMS, load(right + _TERMS), term, depth)
                _list_runs(space + _TERM_RUNS, space + _RIGHT_TERMS, depth * transposes, size)
                listed = term
            adds = mode != STORES or term > first_term
            _multiply_block(job, space, limits + 2 * WORD, width, depth, transposes, result, adds)


@frequent
def _chunk(job: int, chunk: int, worker: int) -> int:
    """Several Python threads can be worker 0 at once, so memory is taken out of its slot."""
    slot, watched = _SPACES + worker * CACHE_LINE, load(job + _WATCHED)
    space = atomic_swap(slot, 0) or aligned_alloc(CACHE_LINE, _SPACE_BYTES)
    if not space:
        return NO_MEMORY
    if watched:
        clear_flags()
    _work(job, chunk, space)
    raised = read_flags() & watched if watched else 0
    free(atomic_swap(slot, space))
    return raised


# The whole product


@frequent
def _even_step(extent: int, most: int, unit: int) -> int:
    """The multiple of `unit` that covers an extent in as few steps as `most` does, evenly."""
    return max(_pieces(_pieces(extent, max(_pieces(extent, most), 1)), unit), 1) * unit


@routine
def _cycles(table: int, left: int, right: int, columns: int, terms: int, stores: int) -> int:
    """An estimate for one matrix, if the vectors run along the lines of `right`."""
    size, lanes = load(table + ITEM_SIZE), load(table + LANES)
    height, width = _extent(load(left + _LINES)), _extent(load(right + _LINES))
    vectors = max(_pieces(width, lanes) * 2, 3)  # in halves: a lone one waits for its sums
    packing = min(_packing_cost(right, size, lanes, False), _packing_cost(right, size, lanes, True))
    for_each_term = max(height + 1 & -2, FEW_ROWS) * vectors * 4 + width * packing
    if _is_scattered(left):
        for_each_term += height * 6
    stored = 2 if _run(columns, size) >= lanes else 24
    return for_each_term * terms + height * width * stores * stored >> 4


@routine
def _divide(job: int, wanted: int) -> int:
    """Set the steps of the items, rows and columns, for about so many chunks. Returns how many."""
    items, height, width = load(job + _ALL_ITEMS), load(job + _ALL_ROWS), load(job + _ALL_COLUMNS)
    store(job + _ALL_ITEMS + _STEP, _pieces(items, wanted))
    groups, down, across = _pieces(items, _pieces(items, wanted)), 1, 1
    # Each range of rows packs all of its columns again, so chunks are kept tall.
    while groups * down * across * 2 <= wanted and load(job + _MODE) != OVERLAPS:
        if height * across > width * down:
            down *= 2
        else:
            across *= 2
    panel = 2 * load(load(job + _TABLE) + LANES)
    rows, columns = _pieces(height, down * 2) * 2, _pieces(width, across * panel) * panel
    store(job + _ALL_ROWS + _STEP, rows)
    store(job + _ALL_COLUMNS + _STEP, columns)
    return groups * _pieces(height, rows) * _pieces(width, columns)


@routine
def _add_parts(job: int, parts: int) -> int:
    """Sum the parts in their order, and deliver the total."""
    table, result, total = load(job + _TABLE), job + _RESULT, load(job + _PARTIAL)
    height, width, pitch = load(job + _ALL_ROWS), load(job + _ALL_COLUMNS), load(job + _PITCH)
    clear_flags()
    for part in range(1, parts):
        call(load(table + ADD), total, total + part * height * pitch, height * pitch)
    rows = total + parts * height * pitch
    columns, target, adds = rows + height * WORD, load(result + _DATA), load(job + _MODE)
    _list(rows, load(result + _ROWS), 0, height)
    _list(columns, load(result + _COLUMNS), 0, width)
    call(load(table + SCATTER), total, pitch, target, rows, height, columns, width, adds)
    return read_flags() & load(job + _WATCHED)


@routine
def _run_job(job: int, parts: int, cycles: int) -> int:
    height, width = load(job + _ALL_ROWS), load(job + _ALL_COLUMNS)
    wanted = min(_quotient(cycles, _CHUNK_CYCLES), threads.workers() * _CHUNKS_PER_WORKER)
    chunks = parts * _divide(job, max(_quotient(wanted if threads.workers() > 1 else 1, parts), 1))
    store(job + _PARTIAL, 0)
    if parts == 1:
        return threads.parallel(address(_chunk), job, chunks)
    pitch = _pieces(width * load(load(job + _TABLE) + ITEM_SIZE), CACHE_LINE) * CACHE_LINE
    tables = _pieces((height + width) * WORD, CACHE_LINE) * CACHE_LINE
    partial = aligned_alloc(CACHE_LINE, parts * height * pitch + tables)
    if not partial:
        return NO_MEMORY
    for row in range(1, parts * height + 1):  # Whole vectors are added, so their ends are zeros.
        memset(partial + row * pitch - CACHE_LINE, 0, CACHE_LINE)
    store(job + _PARTIAL, partial)
    store(job + _PITCH, pitch)
    raised = threads.parallel(address(_chunk), job, chunks)
    raised |= _add_parts(job, parts)
    free(partial)
    return raised


@routine
def multiply(table: int, left: int, right: int, result: int, mode: int, watched: int) -> int:
    """Returns those of the `watched` flags that it raises, or `NO_MEMORY`."""
    items, terms = _extent(load(result + _BATCH)), _extent(load(left + _TERMS))
    rows, columns = load(result + _ROWS), load(result + _COLUMNS)
    elements = _extent(rows) * _extent(columns)
    if not items or not elements:
        return 0
    parts = 1
    while items == 1 and mode != OVERLAPS and parts < _MAX_PARTS:
        if 2 * parts * max(elements, _PARTIAL_ELEMENTS >> 4) > _PARTIAL_ELEMENTS:
            break
        if terms < 2 * parts * _LEAST_PART or (elements + 64) * terms < parts * 32 * _CHUNK_CYCLES:
            break
        parts *= 2
    share = _pieces(max(terms, 1), parts * 16) * 16
    parts, depth = _pieces(max(terms, 1), share), _even_step(share, _MAX_DEPTH, 16)
    stores = 1 if parts > 1 else _pieces(terms, depth)
    cycles = _cycles(table, left, right, columns, terms, stores)
    transposed = _cycles(table, right, left, rows, terms, stores)
    if transposed < cycles:
        left, right, rows, columns, cycles = right, left, columns, rows, transposed
    job = buffer(_JOB_BYTES)
    for field in range(0, 4 * WORD, WORD):
        store(job + _LEFT + field, load(left + field))
        store(job + _RIGHT + field, load(right + field))
        store(job + _RESULT + field, load(result + field))
    store(job + _RESULT + _ROWS, rows)
    store(job + _RESULT + _COLUMNS, columns)
    store(job + _TABLE, table)
    store(job + _MODE, mode)
    store(job + _WATCHED, watched)
    store(job + _DEPTH, depth)
    store(job + _ALL_COLUMNS, _extent(columns))
    store(job + _ALL_ROWS, _extent(rows))
    store(job + _ALL_ITEMS, items)
    store(job + _ALL_TERMS, terms)
    store(job + _ALL_TERMS + _STEP, share)
    return _run_job(job, parts, cycles * items)
