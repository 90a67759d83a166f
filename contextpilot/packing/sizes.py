"""How large a pack may be. The planner needs this too, and runs without torch."""


def pack_size(budget: int, pack_tokens: int | None, longest_row: int) -> int:
    """Lower a pass's token budget to `pack_tokens`, but keep room for the longest row and a quarter more.

    In a pack with no such room, each row that forks from it near its end would repeat the whole prefix.
    """
    if not pack_tokens:
        return budget
    room_for_forks = longest_row + longest_row // 4
    return min(budget, max(pack_tokens, room_for_forks))
