// Barriers and warp operations. A kernel with warp operations has one warp in each slice.

INLINE Party lane_at_work(const Watcher* w, u32 thread) {
    return (Party){w->last_site[thread], thread, w->block, w->last_mask[thread]};
}

INLINE void start_interval(Watcher* w) {
    w->barrier = w->now, w->acquired_by_all = w->acquired_by_any, w->has_arrivals = 0, w->passed = 0;
    for (u32 warp = 0; warp * 32 < w->launch->threads; warp++) w->arrived[warp] = w->owing[warp] = 0;
}

APART int arrive(Watcher* w, const Call* c) {
    Party own = party(w, c, LOWEST(c->mask));
    u64 lanes = (u64)c->mask << c->first % 32;
    w->arrived[c->first / 32] |= lanes, w->arrived[c->first / 32 + 1] |= lanes >> 32;
    if (!w->has_arrivals++) w->first_arrival = own;
    const Site* first = &w->launch->sites[w->first_arrival.site];
    int differs = first->flags & c->site->flags & ALIGNED && first->number != c->site->number;
    return differs && report(w, OTHER_BARRIER, 0, own, w->first_arrival);
}

// The first slice that goes on opens the barrier. It may be at the next one before the others go on.
APART int resume(Watcher* w, const Call* c) {
    u32 first = c->first + LOWEST(c->mask);
    if (!(w->arrived[first / 32] >> first % 32 & 1)) return 0;
    u64 skipped = w->launch->sites[w->first_arrival.site].barriers & w->passed;
    if (skipped) return report(w, SKIPPED_BARRIER, 0, w->first_arrival, w->passers[__builtin_ctzll(skipped)]);
    for (u32 warp = 0; warp * 32 < w->launch->threads; warp++) {
        EACH_LANE(lane, w->owing[warp]) {
            u32 thread = warp * 32 + lane, waiting = w->missing[thread] & w->arrived[warp];
            Party other = w->first_arrival;
            if (waiting)
                return other.thread = warp * 32 + LOWEST(waiting),
                       report(w, NEVER_COMES, 0, lane_at_work(w, thread), other);
        }
    }
    if (tick(w)) return 1;
    start_interval(w);
    return 0;
}

// A mask may name lanes that have returned. But they must not have ended with the same operation under
// another mask, nor have skipped the operation and gone on.
APART int leave(Watcher* w, const Call* c) {
    const Site* sites = w->launch->sites;
    u32 warp = c->first / 32;
    w->exited[warp] |= c->mask;
    EACH_LANE(lane, w->owing[warp]) {
        Party one = lane_at_work(w, c->first + lane);
        EACH_LANE(gone, w->missing[one.thread] & w->exited[warp]) {
            Party other = lane_at_work(w, c->first + gone);
            if (other.mask && other.mask != one.mask && sites[other.site].number == sites[one.site].number)
                return report(w, OTHER_MASK, 0, one, other);
            if (w->passed_by[other.thread] & sites[one.site].barriers)
                return other.site = w->passed_at[other.thread], report(w, NEVER_COMES, 0, one, other);
        }
    }
    return 0;
}

// Lanes with one mask may come at different times, and from different instructions.
INLINE void join(Watcher* w, const Call* c, u32 lanes, u32 members) {
    u32 warp = c->first / 32, *missing = w->missing + c->first, here = lanes;
    EACH_LANE(lane, w->owing[warp] & members & ~lanes) {
        if (w->last_mask[c->first + lane] != members || !(missing[lane] & lanes)) continue;
        here |= 1u << lane;
        if (!(missing[lane] &= ~lanes)) w->owing[warp] &= ~(1u << lane);
    }
    EACH_LANE(lane, lanes) {
        missing[lane] = members & ~here;
        w->last_mask[c->first + lane] = members, w->last_site[c->first + lane] = c->number;
    }
    w->owing[warp] = members & ~here ? w->owing[warp] | lanes : w->owing[warp] & ~lanes;
    meet(w, warp, here, members, c->site->flags & ORDERS);
}

// A shuffle from a lane that takes no part is wrong only if the value is used. So each value that comes from
// a shuffle has a ticket, which is 0 or says where it went wrong. The rows are: source, limits, ticket, the
// lanes that are present. The new tickets replace the first. PTX ISA, "shfl.sync".
INLINE void shuffle_tickets(const Call* c) {
    u64 *sources = c->operands + 32, *limits = sources + 32, *tickets = limits + 32;
    u32 present = tickets[32];
    EACH_LANE(lane, c->mask) {
        int amount = sources[lane] & 31, segment = limits[lane] >> 8 & 31, own = lane;
        int lowest = own & segment, bound = lowest | (limits[lane] & 31 & ~segment), mode = c->site->shift;
        int from = mode == UP          ? own - amount
                   : mode == DOWN      ? own + amount
                   : mode == BUTTERFLY ? own ^ amount
                                       : lowest | (amount & ~segment);
        if (mode == UP ? from < bound : from > bound) from = own;
        u32 is_member = c->operands[lane] >> from & 1;
        if (is_member && present >> from & 1)
            sources[lane] = c->mask >> from & 1 ? tickets[from] : 0;
        else
            sources[lane] = 1 << 26 | is_member << 25 | c->number << 10 | own << 5 | from;
    }
}

APART int on_warp(Watcher* w, const Call* c) {
    if (tick(w)) return 1;
    for (u32 rest = c->mask; rest;) {
        Party one = party(w, c, LOWEST(rest));
        u32 members = one.mask = c->operands[LOWEST(rest)], lanes = 0;
        for (u32 lane = 0; lane < 32; lane++) lanes |= (u32)(c->operands[lane] == members) << lane;
        lanes &= rest;
        if (lanes & ~members)
            return one.thread = c->first + LOWEST(lanes & ~members), report(w, NOT_IN_MASK, 0, one, one);
        // Where lanes run independently, those at one instruction may be in different rounds of a loop.
        u32 others = w->launch->interleaves ? 0 : members & c->mask & ~lanes;
        if (others) {
            Party other = party(w, c, LOWEST(others));
            return other.mask = c->operands[LOWEST(others)], report(w, OTHER_MASK, 0, one, other);
        }
        join(w, c, lanes, members);
        rest &= ~lanes;
    }
    if (c->site->shift != NO_SHUFFLE) shuffle_tickets(c);
    return 0;
}

// The first active lane uses a value that has a ticket.
APART int on_use(Watcher* w, const Call* c) {
    u32 ticket = c->operands[LOWEST(c->mask)];
    Party reader = {SITE_OF(ticket), c->first + (ticket >> 5 & 31), w->block, ticket & 31};
    return report(w, ticket >> 25 & 1 ? ABSENT_LANE : OUTSIDE_MASK, 0, reader, party(w, c, LOWEST(c->mask)));
}
