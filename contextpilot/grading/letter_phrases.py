"""The English and Chinese wording with which models pick, reject and hedge between options.

All but the first three patterns read text whose markup is gone and whose spaces are single.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    # In ASCII mode \b also stands between a letter and a Chinese character.
    return re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)


# Markup.
ANSWER_MARKUP = _any_of(
    r"\\(?:boxed|fbox)\b", r"<(?:final_)?answer>", r"<\|begin_of_box\|>", r"[【\[](?:答案|answer)[】\]]"
)
LATEX_SPACE = _any_of(r"\\[,;:! ]", r"\\q?quad\b", "~")
MARKUP = _any_of(
    r"\\(?=\. )|\[(?=\[[a-z]\]\])",
    r"\\(?:text[a-z]*|math[a-z]+|bf|rm|boldsymbol|underline|displaystyle|left|right|[()\[\]{}])",
    r"</?(?:b|i|u|p|em|strong|code|final_answer)>|<\|end_of_box\|>",
    r"""[*_`$"“”‘{}✅✓✔\u200b-\u200d\ufeff\ufe0f]|(?<![a-z])'|'(?![a-z])""",
)

# Labels. A bare letter is none in "B-52", "D.C.", "C++" or "I'm", though it is one in "B-Paris".
_HYPHEN_AND_TEXT = r"-(?=(?-i:[A-Z][a-z])|[^\x00-\x7f])"
_NOUN = r"(?:(?:options?|choices?|letter|answers?|both|选项|选择?) ?:? ?){0,2}"
_LETTER = (
    r"(?P<label>[(\[【「<] ?(?P<bracketed>[a-z]) ?[)\]】」>]"
    rf"|[(\[]?\b(?P<bare>[a-z])\b(?![+#']|(?!{_HYPHEN_AND_TEXT})-[a-z0-9]|\.[a-z]\.))(?:选?项)?"
)
_CAPITAL = r"(?-i:(?:\([A-Z]\)|\b[A-Z]\b))"
_OR = r"\b(?:or|maybe|perhaps|possibly|alternatively|otherwise|vs|versus)\b|或者?是?|还是"
_LINK = rf"(?:(?:[,;/&|+、和与及跟]|以及|\b(?:and|also|plus|as well as|followed by)\b|{_OR}) ?){{1,4}}"
_ITEMS = rf"{_NOUN}{_CAPITAL}(?: ?{_LINK}{_CAPITAL}){{0,9}}(?:选?项)?"
LABEL = _any_of(rf"\s{{0,2}}{_NOUN}{_LETTER}")
NEXT_LABEL = _any_of(rf"[.):]?\s?(?:\(?(?P<link>{_LINK}))?{_NOUN}{_LETTER}")
RUN = _any_of(rf"\s{{0,2}}{_NOUN}[(\[]?(?-i:([A-Z]{{2,26}}))\b(?!/)")
ALTERNATIVE = _any_of(_OR)

# What follows a label.
_STOP = rf" ?(?:$|[\n)\]:,;!?(。、.–—→]|- |->|{_HYPHEN_AND_TEXT})"
_REASON = r" (?:because|since|as|given|based|according|due)\b|因为|由于"
_RIGHT = (
    r" (?:is|are|seems|would be|must be) (?:both |all |clearly )?(?:(?:the|my) )?(?:only |most )?"
    r"(?:correct|right|best|accurate|appropriate|(?:final )?answer)\b"
    r"| best (?:describes|matches|fits|answers|explains)\b"
    r"| ?(?:都|均|才)?(?:是|为)?(?:正确|对的|答案|最佳)"
)
AFFIRMED = _any_of(_RIGHT)
# A question, or an alternative in any words: "B or none of them". After a full stop, the option's text may follow.
HEDGE = _any_of(
    r"[?吗]",
    r"\)?,? ?\(?(?:or\b|或(?!许)|还是)",
    r"\)?\.{1,3} or (?:not|maybe|perhaps|possibly|none|else)\b",
    rf" (?:to|through) {_CAPITAL}",
)
AFTER_LABEL = _any_of(_STOP, _REASON, _RIGHT)
AFTER_LIST_ITEM = _any_of(_STOP, _REASON, _RIGHT, rf" ?{_LINK}", r" [a-z](?: [a-z]){0,9}\.?$")
AFTER_CAPITAL_A = _any_of(
    AFTER_LIST_ITEM.pattern, r" (?:is|are|the|an?|which|that|for|in|from|with|per|here|but)\b", r" ?(?-i:[^ a-z])"
)
ROW_GOES_ON = _any_of(
    rf"[.)]?(?:$|\n| ?{_LINK}{_CAPITAL}| ?{_CAPITAL}[.)]?(?:$|\n| ?{_CAPITAL}|,))", rf" ?{_LINK}[a-z]$"
)
VERB = _any_of(
    r" (?:is|are|was|were|does|do|has|have|can|cannot|would|never|contradicts?|fails?)(?:n't)?\b",
    r" ?(?:都|均)?(?:不|错|是错)",
)
REJECTED = _any_of(
    r"[.)]?,? (?:is|are|was|seems|would be|must be) (?:both |clearly |also )?(?:not|never|wrong|incorrect|false"
    r"|unlikely|ruled out|eliminated|(?:an?|the) (?:wrong|incorrect|distractor))\b",
    r"[.)]? (?:(?:is|are|was|does|do|ca|could|would)n't|cannot|(?:does|do|can|could|would) not)\b",
    r" ?(?:都|均)?(?:不对|不正确|不是|不符合|是错|错误|有误)",
    r"\? ?(?:no|不)",
    r"\)? ?[(:–-] ?(?:wrong|incorrect)\)?\.?$",
)

# Announcements. Each match ends where the label starts.
_SURELY = r"(?:(?:therefore|thus|then|clearly|definitely|indeed|actually|(?:most )?likely|probably),? )?"
_IS = rf"(?:is|are|(?:would|should|must|will|has to|seems to|appears to) be)\b,? ?{_SURELY}[:\-–—]?"
_CLAUSE_START = (
    r"(?:^|[.,;:!?\n。] ?|\b(?:so|thus|therefore|hence|but|that|think|believe|only|correct and),? |所以|因此|故|只有)"
)
_THEREFORE = r"\b(?:so|thus|therefore|hence)\b,?|所以|因此|综上(?:所述)?,?"
_QUALIFIER = rf"\b(?:not|never|neither|either|but|except|than|and|unlikely|{_CAPITAL})\b|{_OR}"
_DISMISSAL = r"\b(?:eliminat|exclud|reject|rul(?:e|ed|ing) out|wrong|incorrect|unsure|could|might|may\b)|n't|不|排除"
ANNOUNCEMENTS = (
    _any_of(
        r"\banswers?(?: (?:to|for) (?:the|this|your) question(?: [^?\n]{1,200}\?)?"
        r"| here| choice| option|, (?:therefore|then),)?"
        rf" ?(?:{_IS}|[:=\n–—]|- |->|→)|^ans[:.]",
        r"\b(?:correct|right|best|final|my|selected|most \w+) (?:option|choice|letter|statement|one|match)s?"
        rf" ?(?:{_IS}|:|- )",
        rf"\bfinal answer(?= {_CAPITAL})",
        rf"\bthe (?:option|choice) {_IS}|(?:^|\n)(?:choice|conclusion|correct|selected) ?:",
        r"\b(?:I|we)(?:'d|'ll| would| will)? (?:choose|pick|select|go with|say|answer)\b:?|\bI(?:'m| am) going with\b",
        r"(?:答案|(?:正确|最佳|最合适|最?符合题意|我)的?(?:选项|选择|一项)|正确的) ?(?:应该?|应当|就)?"
        r"(?:(?:[是为:]|选(?!项)) ?){1,3}|答案|答 ?:",
        r"(?:我|故|应该?|应当|所以|因此|本题|这道?题|^|[,。\n])选择?(?!项) ?:?",
        rf"\bnot {_CAPITAL},? but\b|不是 ?{_CAPITAL},? ?而是",
    ),
    # "The answer is Paris (B).", or "Paris (B)" alone.
    _any_of(
        rf"(?:\banswer is |^)(?:(?!{_QUALIFIER}|{_DISMISSAL})[^.,;()\n]){{1,80}}"
        rf" (?:\(option |(?=\())(?=\(?{_CAPITAL}\)\.?$)"
    ),
    # "B is correct"
    _any_of(rf"{_CLAUSE_START}(?={_ITEMS}(?: \([^()\n]{{1,80}}\))?(?:{_RIGHT}))"),
    # "I believe it's B because ..."
    _any_of(rf"^I (?:think|believe) (?:it's |it is )?(?={_ITEMS},?(?:{_REASON}))"),
    # A conclusion: "So it is B.", or a label alone on the last line.
    _any_of(
        rf"(?:(?:{_THEREFORE}|^|[.,;\n]) ?(?:it's |it is |it must be |I (?:think|believe) (?:it's |it is )?"
        r"|(?:我认为|我觉得)?(?:应该)?是)"
        rf"|{_THEREFORE}|\n\n|(?<=(?-i:[^A-Z])[.。])\n|^(?:definitely|clearly)"
        r"|(?:\bis|\bsupports|\bcorresponds to|\bmatches|,) (?=option )|^(?:based on|according to) [^,.\n]{1,60},)"
        rf" ?(?={_ITEMS}[.。!]?$)"
    ),
)
# The text up to a label that is supposed, doubted or denied.
_SAME_CLAUSE = r"(?:(?!\b(?:so|thus|therefore|but|then)\b|所以|因此|故|那么)[^.,;:!?\n。])*"
UNASSERTED = _any_of(
    r"(?:\b(?:if|whether|unless|suppose|assum\w+|maybe|perhaps|possibly|(?<!no )doubt(?<!without a doubt)|unlikely"
    r"|(?:might|may|could) (?:think|say|be)|(?:wrong|incorrect|false) (?:to|that)|some say|(?:claim|statement) that)\b"
    r"|(?:\bnot|n't|\bcannot|\bnever) (?:\w+ ){0,2}(?:think|believe|say|true|sure|certain|mean|agree|conclude|case)\b"
    rf"|如果|假设|假如|也许|可能|不认为|不觉得|不确定|并非){_SAME_CLAUSE}(?::\s{{0,2}}(?:answer: ?)?)?$",
    r"(?:\b(?:not|wrong|incorrect|worst|least \w+|or|nor|neither)|n't) (?:(?:be|the|an?|correct|right|best) ){0,3}"
    r"(?:answer|option|choice)s? ?(?:is|are)? ?:? ?$",
    r"(?:不|不是|错误的?|不正确的?) ?(?:应该?选择?|答案|正确的|answer)(?:选项|答案)?[是为: ]{0,3}$",
)

# More options with their own text. "John D. Rockefeller" and "Both (A) and (C)" list none.
_OPTION = (
    r"(?-i:\((?P<bracketed>[A-Z])\)"
    rf"|\b(?P<bare>[A-Z])(?:[.):] |、| ?\((?=[^()\n]{{1,80}}\))|\.(?=[^\x00-\x7f])"
    rf"|{_HYPHEN_AND_TEXT}| ?(?:- |->|[–—→]))(?![A-Z]\.))"
)
OPTION_IN_LINE = _any_of(rf"(?:{_LINK}|\n|(?<!both)(?<=\w) (?=\(?[A-Z]\) \w+))(?:option )?{_OPTION}")
OPTION_ON_LINE = _any_of(rf"\n(?:option )?{_OPTION}")
MENTIONED_OPTION = _any_of(_OPTION, rf"\boption {_CAPITAL}")
OPTION_TEXT_END = _any_of(
    rf"(?<=.)\.\s(?<!\b[A-Z]\. )|^\.\n|^\. (?=\()|[。!?]|\n\n|^\n|{_REASON}",
    r"\b(?:not|while|whereas|but|than|unlike|instead|both)\b|\([A-Z]\),? (?:and|or)\b",
)
_CRITICISM = (
    r"(?:\b(?:is|are|was|were|does|do|did|has) (?:not|no)|n't|\b(?:cannot|never|wrong|incorrect|contradict\w*"
    r"|tempting))\b|错误|不对|不正确|不符|未提|没有提"
)
CRITICISM = _any_of(_CRITICISM)
EXPLANATION = _any_of(
    r"\n(?:explanation|reason|analysis|why|(?:the )?other|解析|理由|分析)", rf"\n\n[^\n]{{0,200}}?(?:{_CRITICISM})"
)

# Second thoughts after the last pick.
RETRACTION = _any_of(
    r"(?:\banswer (?:is not|isn't)|\b(?:no|wait|actually),? (?:it's |it is )?not|答案不是) ?\(?(?P<bare>[A-Z])\b"
)
RIVALS = (
    _any_of(
        rf"(?:{_OR}|\bbut it(?:'s| is)|\b(?:could|might|may) (?:also |well |equally )?be"
        r"|\b(?:or is it|unless it(?:'s| is)|if not(?:,? then)?|else|correction:|I meant?|probably|most likely)"
        rf"|\b(?:(?:no )?wait|actually|no), (?:it's|it is)?|也?可能是|也许是?),? ?{_NOUN}(?=\(?{_CAPITAL}){_LETTER}"
    ),
    _any_of(
        rf"(?={_CAPITAL}){_LETTER}(?= (?:(?:is|seems) (?:also|equally) (?:possible|plausible|likely|correct|right)"
        r"|is (?:possible|plausible)(?: too)?\.?$|(?:could|might|may) (?:also )?be (?:correct|right|the answer)"
        r"|too\b|as well\.?$)"
        r"| ?也(?:有?可能|对|正确|可以))"
    ),
)
NO_OFFER = _any_of(rf"{_CAPITAL},? ?$", r"(?:\b(?:not|never|no|neither|than|rules? out)\b|n't|不|没|排除)[^.,;\n。]*$")
