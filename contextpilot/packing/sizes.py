"""How small a pack may be. The planner needs this too, and runs without torch."""


def room_for_forks(longest_row: int) -> int:
    """The size of a pack that holds the longest row and a quarter more.

    In a pack with no such room, each row that forks from it near its end would repeat the whole prefix.
    """
    return longest_row + longest_row // 4
