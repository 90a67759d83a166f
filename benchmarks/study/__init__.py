"""Does branching with subtree credit beat plain GRPO at equal generated tokens? docs/study.md has the answer."""
