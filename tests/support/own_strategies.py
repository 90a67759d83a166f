"""Graders, credit rules and a branching strategy of a user's, most of them faulty."""

from contextpilot import ServiceError


async def always(task, answer):
    return True


async def down(task, answer):
    raise ServiceError("checker", "gone")


async def wordy(task, answer):
    return "False"


def too_few(tree, segments):
    return [0.0]


def undefined(tree, segments):
    return [float("nan")] * len(segments)


def nothing(tree, segments):
    pass


def no_score(tree, node, following):
    pass
