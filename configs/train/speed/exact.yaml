# @package _global_
# Only the savings that leave the gradient as it is. They need no setting.
{}
