// The ways to `access_lane`, and two ways round it. They take the usual case: the memory is set, and no other
// thread has touched it since the floor. They find nothing, and leave to `access_lane` what they cannot take.

enum { CELLS_AHEAD = 256 };
typedef u64 Stamps __attribute__((vector_size(64), aligned(8)));
#define STEPS ((Stamps){0, 1, 2, 3, 4, 5, 6, 7})
#define AT(cells) (*(Stamps*)(cells))
// For stamps, or vectors of them. The same page means the same block.
#define IS_FOREIGN(old, new, floor) \
    (((old) >= (floor)) & ((((old) ^ (new)) & (-PAGE | AGREED | THREADS - 1)) != 0))

INLINE void copy(u8* to, const u8* from, u64 size) {
    if (size == 1)
        *to = *from;
    else if (size == 2)
        __builtin_memcpy(to, from, 2);
    else if (size == 4)
        __builtin_memcpy(to, from, 4);
    else
        __builtin_memcpy(to, from, size);
}

// From a row for each element, to the elements of each lane in turn. `lanes` is a multiple of 4.
INLINE void interleave(u8* to, const u8* from, u64 lanes, u64 size, u64 total) {
    for (u64 at = 0; at < total; at += size) {
        for (u8* lane = to + at; lane < to + lanes * total; lane += 4 * total, from += 4 * size) {
            copy(lane, from, size), copy(lane + total, from + size, size);
            copy(lane + 2 * total, from + 2 * size, size), copy(lane + 3 * total, from + 3 * size, size);
        }
    }
}

INLINE int has_unset(const Place* p, u64 offset, u64 size) {
    u8 found = 0;
    for (u64 at = 0; p->unset && at < size; at++) found |= p->unset[offset + at];
    return found;
}

INLINE u64 alignment(const Site* site) { return site->flags & PARTS ? site->size : site->size * site->count; }

// All lanes at once, if their addresses follow one another. Returns whether it has taken them.
APART int access_run(Watcher* w, const Call* c, const Place* p) {
    const Site* site = c->site;
    const u64 lanes = w->launch->lanes, size = site->size, total = size * site->count,
              offset = c->operands[0] - p->start;
    if (lanes < 8 || c->mask != ~0u >> 32 - lanes || offset + (lanes - 1) * total >= p->limit) return 0;
    if (c->operands[0] & alignment(site) - 1 || total < 1 << site->shift ||
        (site->flags & PARTS && size != 1 << site->shift))
        return 0;
    Stamps failed = {};
    for (u64 lane = 0; lane < lanes; lane += 8)
        failed |= AT(c->operands + lane) ^ c->operands[0] + lane * total + STEPS * total;
    if (__builtin_reduce_or(failed)) return 0;

    Shadow* s = p->shadow;
    const int is_read = site->event == READ, is_quiet = site->flags & QUIET;
    const u64 first = offset + p->skew >> site->shift, each = total >> site->shift;
    const u64 inverse = 0xFFFFFFu / (u32)each + 1;
    const Stamp stamp = w->now | c->number << 10 | c->first, set = p->is_shared ? w->start : 0,
                floor = p->floor;
    const u64 part = site->flags & PARTS ? ~0ull : 0, has_seconds = !is_read && PEEK(s->has_seconds),
              cells = s->cells;
    Stamp *writes = s->writes + first, *reads = PEEK(s->reads) ? s->reads + first : 0;
    Stamps fresh = {};
#define LANES_OF(n) ((STEPS + (n) & 0xFFFF) * inverse >> 24)
#define NEW(n) (stamp + LANES_OF(n) + ((STEPS + (n) - LANES_OF(n) * (each & 0xFF)) << 10 & part))
    for (u64 n = 0; n < lanes * each; n += 8) {
        Stamps old = AT(writes + n), new = stamp + LANES_OF(n);
        __builtin_prefetch(writes + n + CELLS_AHEAD);
        fresh -= (Stamps)(old < set);
        if (!is_quiet) failed |= (Stamps)IS_FOREIGN(old, new, floor);
        if (!is_quiet && reads) failed |= (Stamps)IS_FOREIGN(AT(reads + n), new, floor);
        if (has_seconds && reads) failed |= (Stamps)(AT(reads + cells + n) >= floor);
    }
    if (__builtin_reduce_or(is_read ? failed | fresh : failed) ||
        (is_read && has_unset(p, offset, lanes * total)))
        return 0;
    if (!is_read) {
        const u8* values = (const u8*)(c->operands + 32);
        u8* host = p->host + offset;
        if (site->count == 1)
            __builtin_memcpy(host, values, lanes * size);
        else if (size == 1)
            interleave(host, values, lanes, 1, total);
        else if (size == 4)
            interleave(host, values, lanes, 4, total);
        else
            interleave(host, values, lanes, size, total);
        if (p->unset) __builtin_memset(p->unset + offset, 0, lanes * total);
        if (p->is_shared) s->set_cells += __builtin_reduce_add(fresh);
        __atomic_thread_fence(__ATOMIC_RELEASE);
    }
    Stamp* own = is_read ? reads : writes;
    for (u64 n = 0; !is_quiet && n < lanes * each; n += 8) AT(own + n) = NEW(n);
    return 1;
}

// Lane by lane, where each has one cell. Returns the lanes from the first that it cannot take.
INLINE u32 access_cells(Watcher* w, const Call* c, const Place* place, u32 lanes, int event) {
    const Place p = *place;
    Shadow* s = p.shadow;
    Stamp *writes = s->writes, *reads = PEEK(s->reads), *updates = PEEK(s->updates);
    const Stamp stamp = w->now | c->number << 10 | c->first, set = p.is_shared ? w->start : 0;
    const u64 *addresses = c->operands, shift = c->site->shift, size = 1 << shift,
              is_quiet = c->site->flags & QUIET;
    const u64 seconds = PEEK(s->has_seconds) ? s->cells : 0;
    u64 fresh = 0;
    for (; lanes; lanes &= lanes - 1) {
        u64 lane = LOWEST(lanes), offset = addresses[lane] - p.start, cell = offset + p.skew >> shift;
        if (offset >= p.limit || addresses[lane] & size - 1) break;
        Stamp new = stamp + lane, old = PEEK(writes[cell]);
        if (event != WRITE && (old < set || has_unset(&p, offset, size))) break;
        if (event == READ && is_quiet) continue;
        if (IS_FOREIGN(old, new, p.floor)) break;
        Stamp read = reads ? PEEK(reads[cell]) : 0;
        if (event == READ) {
            if (IS_FOREIGN(read, new, p.floor))
                remember(w, place, reads + cell, new);
            else
                POKE(reads[cell], new);
            continue;
        }
        if (IS_FOREIGN(read, new, p.floor) || (reads && seconds && PEEK(reads[seconds + cell]) >= p.floor))
            break;
        if (event == UPDATE) {
            remember(w, place, updates + cell, new);
            continue;
        }
        copy(p.host + offset, (const u8*)(addresses + 32) + lane * size, size);
        POKE(writes[cell], new);
        fresh += old < set;
        if (p.unset) copy(p.unset + offset, (const u8*)&(Stamps){}, size);
    }
    if (fresh) s->set_cells += fresh;
    return lanes;
}

APART int access(Watcher* w, const Call* c) {
    const Site* site = c->site;
    const u64 total = site->size * site->count, event = site->event;
    const int is_usual = !w->launch->lockstep && !w->launch->copies && !(site->flags & PARTLY_USED);
    Place p = {};
    for (u32 lanes = c->mask; lanes; lanes &= lanes - 1) {
        u64 address = c->operands[LOWEST(lanes)];
        if (address - p.start >= p.limit && find_place(w, c, address, &p)) return 1;
        if (!p.limit) continue;
        if (site->flags & QUIET && !p.is_shared) {
            if (!has_unset(&p, address - p.start, total)) continue;
        } else if (is_usual && (event == UPDATE || site->flags & QUIET || !PEEK(p.shadow->updates))) {
            if (event != UPDATE && lanes == c->mask && access_run(w, c, &p)) return 0;
            if (site->count == 1 && site->size == 1 << site->shift) {
                if (event == READ)
                    lanes = access_cells(w, c, &p, lanes, READ);
                else
                    lanes = event == WRITE ? access_cells(w, c, &p, lanes, WRITE)
                                           : access_cells(w, c, &p, lanes, UPDATE);
                if (!lanes) break;
                address = c->operands[LOWEST(lanes)];
                if (address - p.start >= p.limit && find_place(w, c, address, &p)) return 1;
            }
        }
        if (p.limit && !(address & alignment(site) - 1) && access_lane(w, c, &p, LOWEST(lanes))) return 1;
    }
    return 0;
}

APART int on_read(Watcher* w, const Call* c) {
    if ((c->site->flags & (QUIET | ROOTED)) == (QUIET | ROOTED) && !w->launch->copies) {
        // Nothing is left to find at this site once all of its memory is set.
        Place p;
        if (find_place(w, c, c->operands[LOWEST(c->mask)], &p)) return 1;
        if (p.limit && (p.is_shared ? p.shadow->set_cells == p.shadow->cells : !p.unset)) {
            w->muted[c->number] = p.is_shared ? FOR_BLOCK : FOR_LAUNCH;
            return 0;
        }
    }
    return access(w, c);
}

// Notes the barriers and warp operations that the threads can no longer reach, for `resume` and `leave`.
INLINE int note_passing(Watcher* w, const Call* c) {
    for (u64 rest = c->site->barriers & ~w->passed; rest; rest &= rest - 1)
        w->passers[__builtin_ctzll(rest)] = party(w, c, LOWEST(c->mask));
    w->passed |= c->site->barriers;
    EACH_LANE(lane, c->site->barriers && w->launch->has_warps && c->site->event != PASS ? c->mask : 0)
        w->passed_by[c->first + lane] |= c->site->barriers, w->passed_at[c->first + lane] = c->number;
    return 0;
}

APART int on_write(Watcher* w, const Call* c) {
    note_passing(w, c);
    return access(w, c);
}

APART int on_update(Watcher* w, const Call* c) {
    note_passing(w, c);
    return access(w, c) || (c->site->flags & ORDERS && release(w, c));
}
