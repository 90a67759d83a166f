# @package contextpilot
# All 18 tools and the method's limits, whose defaults stand in contextpilot/settings/.
{}
