"""The words by which a reply shows what it concludes. The rules that use them know no language.

In the patterns for a clause, `@` stands where the reply names a possible answer. In every pattern
a space counts, but a line break and the indentation after it do not.
"""
# ruff: noqa: RUF001

import re


def _joined(pattern: str) -> str:
    return re.sub(r"\n *", "", pattern)


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(_joined(pattern), re.IGNORECASE | re.MULTILINE)


# Words, by what they do.

_ANSWER = """answers?|réponse|respuesta|resposta|risposta|antwort|antwoord|odpowiedź|ответ
    |відповідь|cevap|yanıt|jawaban(?:nya)?|jibu|đáp án|उत्तर|উত্তর|الإجابة|الجواب|پاسخ|התשובה"""
_RIGHT = "correct[ae]?|corrett?a|right|best|finale?|đúng|الصحيحة?"
_IS = """is|are|was|were|(?:would|will|must|should|has to|seems to|appears to) be|remains|becomes
    |est|sont|es|son|é|são|è|ist|sind|lautet|adalah|là|ni|to jest|это|هي|هو|হলো"""
_IS_UNSPACED = "就?是|为|為|は|은|는|คือ"
_NOT = r"""not|never|neither|nor|cannot|rather than|instead of|unlike|except|(?:any|every)thing but
    |eliminate|rule[sd]? out|(?:more|less|\w+er) than|(?:followed|inspired|accompanied|assisted
    |influenced|preceded) by|compared (?:to|with)
    |(?:north|south|east|west|opposite|reverse|ahead|short|student|pupil|son|daughter|friend|rival
    |contemporary|neighbou?r|relative|suburb|tributary|successor|predecessor) of|far from|other than
    |unlikely
    |s(?:uivie?|eguit[oa]|eguid[oa]) \w+|gefolgt von
    |pas|nicht|kein\w*|no es|y no|não|non è|e non
    |niet|nie|bukan|không phải|не|و?ليست?|לא"""
_THEREFORE = """so|thus|therefore|hence|consequently|in (?:conclusion|total|short|the end)|overall
    |finally|altogether|(?:that|this|which) (?:leaves|means)|leaving|donc|por lo tanto|portanto
    |quindi|daher|итак|значит"""
_HOWEVER = """but|however|yet|instead|mais|pero|sino|mas|ma|aber|sondern|но|а(?! может)|بل|لكن
    |बल्कि|लेकिन"""
_FILLER = """the|an?|option|choice|letter|about|around|approximately|roughly|exactly|just|only
    |simply|indeed|clearly|definitely|certainly|probably|most likely|likely|actually|really|now
    |therefore|thus|called|named|known as|equal to|(?<=is )in|la|le|el|il|o|der|die|das|选项|约"""
HEDGE = _joined("""maybe|perhaps|possibly|probably|likely|else|even|also|either|potentially
    |alternatively|otherwise|а может|(?:it )?(?:could|might|may|can)(?: also)? be|it is|it's""")
OR = _joined(r"""\b(?:or|ou|oder|oppure|veya|atau|hoặc|или|أو)\b
    |(?<=\s)(?-i:o|या)(?=\s)|或者?|还是|也可能是|または|あるいは|か(?![らっ])|또는|이나|아니면
    |หรือ""")
AND = r"\b(?:and|et|und|и)\b|(?<=\s)(?-i:y)(?=\s)|&|[和与及と]"
_NEW_SENTENCE = r"(?:^|(?<=[.!?] )|(?<=。))[ (#]*"

# Stated answers.

STATES = _cue(rf"""
    (?:\b(?:{_ANSWER})|\b(?:{_RIGHT}) (?:option|choice|letter|result|response|one)|\bmy choice)
    (?: (?:{_RIGHT}|here|choice|option|then|therefore))?
    (?:(?: (?:to|for) (?:(?!\. )[^\n]){{1,120}}?)?,? (?:{_IS})(?!\w) *:?
    |["']? *(?P<label>[:=]|[-—–] ))
    |^[# ]*(?:final )?answer *$|\b(?:chang|revis|updat|switch|correct)\w+ my answer to\b
    |(?:答案|正解|正答|答え|解答(?=は)|정답|답|คำตอบ|正[确確]的?[选選][项項])[ ]?
    (?:(?:[应應][该該]?)?(?:{_IS_UNSPACED}|选择?|選) *:?|[:】]|(?=[A-Z]))
    |答:|(?P<soft>\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with|go for|switch to
    |take|settle on|stick with|opt for)\b
    |(?:故|应该?|所以|因此|本题|我),? ?(?:选择?|選):?
    |^(?:####|(?-i:A:))(?=[^\n]+\s*\Z)|####(?= *[-$]*\d\S* *$))""")
STATED = _cue(r" (?:is|would be|as) (?:the|my) (?:(?:correct|right|best|final) )?answer\b(?! ?:)")
# Before "answer": it is somebody else's, or only supposed.
DISOWNED = _cue(r"""
    (?:\b(?:if|whether|suppose|assum(?:e|ing)|unless)(?: that)?(?: \w+){0,2}
    |\b(?:(?:al)?though|whereas|while)(?: \w+){1,4}
    |(?:n't|not|some|many|people|might) (?:think|say|believe)(?: that)?(?: \w+){0,2}
    |\b(?:wrong|incorrect|tempting|naive|common|previous|initial|your|this|that|their|no
    |obvious|intuitive)
    |如果|假设|若|错误) ?$""")
# The start of a sentence in which "the answer would be" answers another question.
SUPPOSES = _cue(rf"{_NEW_SENTENCE}(?:but )?(?:if|had|for|with(?:out)?|otherwise)\b[^.\n]*\Z")
# After "the answer is": talk about the answer, and not the answer.
REMARK = _cue(r"""
    \A[^\w@]*(?:(?:also|indeed|therefore|thus|quite) )?
    (?:correct|right|wrong|consistent|reasonable|simple|clear|straightforward|unique|as follows
    |below|above|based|given|found|obtained|derived|calculated|determined|expressed|rounded
    |supported|confirmed|verified|in (?:the form|terms|simplest|lowest))\b""")

# The parts of a reply.

GREETING = _cue(r"\A(?:(?:sure|okay|certainly|of course|(?:great|good) question)[!.]\s+)+(?=\S)")
NEXT_QUESTION = _cue(r"""
    ^ *(?:(?:Q|Question|Problem|Exercise|User|Human|问题|题目|問題|質問) ?\d* ?:
    |(?:Q|Question |Problem )\d+[.)]|\[Question\])
    |(?<=[.\w] )(?-i:Q|Question):|<\|(?:im_end|endoftext|eot_id|end)\|>|</s>""")
# All that a reply may say before it restates the question, and does not invent one.
INTRODUCTION = _cue(r"""
    (?:(?:sure|okay|ok|certainly|of course|let(?:'s| me| us)|we need|to (?:solve|answer|find))\b
    [^\n]{0,120}|[^\n]{0,120}:|(?:passage|context|given):[\s\S]*)?""")
UNLABELLED_QUESTION = _cue(r"""
    ^(?:\d+[.)] )?(?:wh(?:at|ich|o|ere|en)|how m\w+)\b[^\n]{8,300}\?$
    |^(?:statement|claim|sentence|review|text|input): [^\n]{1,300}\n
    (?:answer|label|sentiment|output):""")
# What follows is a check or a courtesy, unless the reply goes on to conclude.
AFTERWORD = _cue(rf"""
    {_NEW_SENTENCE}(?:(?:let(?:'s| me| us)|to|we can|you can) (?:double.check|check|verify|confirm)
    |(?:(?:quick |sanity )?check|checking|verification|verify|note|confidence|source|tip|probe
    |kontrolle|v[ée]rific\w+|comprobación|проверка|검산|確認|検算) ?:
    |(?:substitut|plugg)ing(?: \w+)? back|(?:indeed|checking),|验证|验算|检验
    |(?P<courtesy>if you(?:'d| would)? (?:like|want|need)|let me know|(?:i )?hope th|feel free
    |would you like))""")
EXPLANATION = _cue(rf"""
    {_NEW_SENTENCE}(?:(?:explanation|reason(?:ing)?|rationale|working|steps|breakdown|解析|解释
    |理由) ?:
    |here(?:'s| is| are) (?:how|why|the|a)\b|to see why|(?:this is|that is|that's) because)""")
PREAMBLE = _cue(r"\A[^\w@]*(?:to|let|we|first|step|now|given|start)\b")
ENDS_WORKING = _cue(r"\b(?:left|remain|total|ma[kd]e|give|leave|get|end|now|final|sum|all|it is @)")
WORK_GOES_ON = _cue(r"""
    \b(?:first|next|then|now|so far|step|but|however|still|after|with|(?<!you )need|let(?:'s| me
    | us))\b
    |首先|然后|接下来""")

# Second thoughts.

_IS_WRONG = """(?:that|this)(?:(?:'s| is| was) (?:wrong|incorrect)
    |(?:'s not| is not| isn't| can't be) (?:right|correct))"""
RETRACTS = _cue(rf"""
    \b(?:(?:wait|actually|hmm+),?(?= no\b)|no,? wait
    |(?:wait|actually|hmm+|oh|no|sorry)\W+{_IS_WRONG}
    |correction[:,]|scratch that|on (?:second thoughts?|reflection)|I take that back|oops
    |make that|(?:my|I made an?) (?:mistake|error)|I was wrong|I mis(?:calculated|read|counted))
    |\A[^\n.]{{1,80}}[.,]\s+(?:but )?{_IS_WRONG}|[.,!](?= no, it)|they(?:'re| are) wrong
    |just kidding|let me (?:change
    |correct) (?:that|my)
    |不对,|[算说看搞弄]错了|更正|訂正|me equivoqué|me suis trompée?|я ошиб\w+""")
DOUBTS = _cue(r"""
    (?:^|(?<=[.,!—] )|(?<=—)|(?<=but )|(?<=oh ))(?:(?:wait|hold on|I meant?|or rather|sorry|actually
    |(?:my )?apologies|pardon|perdón|espera|desculpe|scusa|moment|warte|ой|стоп|извините
    |(?:(?:on|after|upon) )?(?:re-?(?:count|calculat|comput|check|read|consider)|look)ing(?! at)
    |(?:checking|counting|thinking)(?: \w+){0,2} again)\b|(?:edit|update):)
    |\b(?:but|however,)(?= I (?:now |really )?(?:get|think|believe|say)| it should be)
    |等等,|抱歉|いや、|すみません|죄송""")
CONFIRMS = _cue(r"""
    \b(?:confirm|checks out|(?:that's|is) (?:right|correct)|works|holds|matches|still)
    |\w\W+yes\b""")
GIVES_UP = _cue(r"""
    \b(?:I|we)(?: really)? (?:do not|don't|cannot|can't|can not|am not|am unable to|have no)
    [ ](?:know|tell|say|answer|help|determine|decide|commit|sure|idea)
    |\bI'm (?:not sure|unsure|unable)|\bit depends|\bnot enough information|\bcannot be determined
    |\b(?:impossible|not possible) to (?:tell|say|know|determine)|\bnone (?:of (?:the|these)|is)\b
    |\A(?:unknown|unclear|undefined|ambiguous|none|neither)\Z
    |不知道|无法(?:确定|回答|判断)|わかりません|分かりません""")
ANOTHER_GUESS = _cue(r"""
    [.,;\n]\s*(?:but |though |although )?
    (?:or\b(?! rather),?|alternatively,? (?=it)|(?=it (?:could|might|may) also be
    |if not,|otherwise ))| \((?=or |maybe |possibly |perhaps )""")

# Clauses.

DANGLES = re.compile(rf"@\s*(?:[-+*/^=(×,]|{OR}|{AND})\s*\Z")
GIVES_A_REASON = _cue(r"@[^@]*\b(?:because|since)\b")
RESTATES = _cue(r"""
    \A[^\w@]*(?:as an? (?:decimal|percent\w*|mixed number)|numerically|equivalently
    |(?:that|this)(?:'s| is) (?:about|roughly|around|nearly|almost|approximately|just \w+er) @)""")
CONCLUDES = _cue(rf"""
    \A[^\w@]*(?:(?:and )?(?:{_THEREFORE})\b|所以|因此|故|综上|したがって|よって|따라서)""")
CONTRASTS = _cue(rf"\A[^\w@]*(?:(?:{_HOWEVER}|in fact|actually|and)(?!\w)|但|而是|然而|しかし)")
_AND_ANOTHER = (
    r"and (?:(?:the|its|his|her|their) (?:\w+ ){1,3}|(?-i:[A-Z])\w+ )(?:is|are|was|has) @"
)
AND_ANOTHER = _cue(rf"\A{_AND_ANOTHER}")
CLAUSE_BREAK = _cue(rf"""
    ;|(?<=,) (?=(?:and )?(?:{_THEREFORE}|{_HOWEVER})(?!\w)|it(?:'s| is) |c'est |and \w+ \w)
    |(?<!thing) (?=(?:but|so) (?!many|much|far|that))|(?<=,) ?(?=所以|因此|故|但|而是)
    |(?<=[^@],) (?=@(?:是|属于| (?:ist|est|es) ))
    |(?<=[@\w]) (?={_AND_ANOTHER})|(?:(?<=\w)|(?<=\w,)) (?=and @ (?:is|was) )|(?<=\w,) (?=and @ \w)
    |(?<=ではなく)
    |(?<=ましたが)|(?<=아니라)""")
# The clause reports what others think, or what is not the case.
TENTATIVE = _cue(r"""
    \b(?:(?:at first|initially)(?: glance|,? (?:I|it|the answer)\b)|(?:looks|seems) \S+ at first
    |my (?:first|initial|original|earlier|previous) \w+|(?:earlier|previously|originally),? I
    |I (?:first|initially|originally|previously|earlier|almost|was (?:going to|about to|lean\w+
    |think\w+|inclined)|used to)
    |I wish|(?<!I )(?:may|might) say|would\b.* if(?: \w+){1,3} (?:had|were)|careless|naive|hasty
    |torn between|we can (?:check|verify|confirm)|would have been
    |(?:if(?: \w+){1,3} (?:had|were|did not|didn't)|\Ahad)\b(?=.*\bwould\b)
    |I thought|tempt(?:ing|ed)|misconception|mistaken(?:ly)?|confused with
    |(?<!as )(?<!as many )(?<!as most )(?<!as some )
    (?:many|some|most|people|one|you|students)(?: people| students)?(?: might| may| often| would)?
    [ ](?:think|say|believe|assume|guess|expect)|(?:might|often) (?:get|said|thought)
    |common (?:mistake|error)|used to be|whether|suppose|would be @ only
    |if you (?:want|had|meant)|if (?:there|it) were|(?:that|this)(?:'s| is) @ (?:more|less|fewer)
    |let(?:'s| me| us) (?:think|see|consider|try)|consider\b)
    |\A[^\w@]*(?:note that|keep in mind|for (?:example|comparison|reference)|this includes
    |by the way|an? @ (?:version|alternative|wording)\b)
    |\b(?:my|a|your) (?:friend|classmate|colleague) (?:got|gets|says|said|thinks|thought) @
    |\A\([^()]* [^()]* [^()]*\)?\Z|有人认为|以为|と思いましたが""")
# A reason, a setting or a description, up to the end of its clause.
ASIDE = _cue(r"""
    \A[^\w@]*(?:(?:because|since|although|though|while|whereas|despite|as|given|considering|if
    |unlike|因为|由于|虽然)[^,]{1,300},|(?:for|after|with|between|out of) [^,=]{1,60},(?=.*@))
    |\b(?:such that|for which|satisf(?:ies|ying))\b.*?(?= is @\W*\Z|\Z)
    |\b(?:switch|chang|revis|correct)\w*(?: \w+){0,2} from @
    |\b(?:drop|f[ae]ll|r[io]s|(?:in|de)creas|reduc|gr[oe]w)\w* (?:from|by) @(?= to @)
    |@ (?:sure|certain|confident)\b|\bwith (?:a little|a bit of|a trace of|traces of) @
    |\A(?:the \w+|@) (?!is|was)\w+s (?:the )?@(?= and (?:is|was) the )
    |(?<=@) (?:out )?of (?:the )?@|, or @ (?:apiece|each|per \w+)
    |(?<=@) if(?!.*(?:[,;]| or )).*
    |, (?:since|because|as) [^,]{1,200},(?= (?:he|she|they|we) )
    |(?<=\S)(?: (?:because|since(?! @\W*$)|whereas|while|although|though|given that|parce que
    |(?<!is )(?<!are )due to|porque|pois|çünkü|karena|vì|ponieważ|لأن|perché|ya que|omdat|потому что
    |так как|weil)\b|,? ?(?:因为|由于|क्योंकि|なぜなら|왜냐하면|เพราะ)
    |, (?:as|since|which|who|where|whose
    |when(?!.*,)
    |car|denn)\b|, and indeed| is (?:achieved|attained|reached) (?:when|at|for)
    |, i\.e\.(?=.*@.*@)).*
    |(?<=@), (?:an? \w(?![^,]*(?:=|\b(?:is|are|was|be)\b))
    |@ (?:before|after|earlier|later))[^,]*""")
BRACKETED = _cue(r"(?<=[^\s(]) ?\([^()]{0,200}\)")

# The words on either side of a possible answer.

POINTS_BEFORE = _cue(rf"""
    (?:\b(?:{_IS}|be|equals?|gives?|giving|yields|gets?|makes?|making|comes to|leaves|leaving
    |total of|choose|pick|select|say
    |\w+(?:ed|en) by)|'s|[=:≈→—]|->|{_IS_UNSPACED}|等于|选择?|有)(?:\W*(?:{_FILLER}))*[^\w@]*\Z""")
POINTS_AFTER = _cue(r"""
    \A[^\w@]*(?:(?:选项|项)?(?:是|说法)?(?:正确|对的|符合)|が正|[✓✔✅]|fits\b|is the \w
    |(?:this |which )?(?:is |seems |looks )?(?:the )?(?:correct|right|best|most|only)\b)""")
NEGATES_BEFORE = _cue(rf"""
    (?:(?:\b(?:{_NOT})|n't)(?! only| sure)(?: (?!(?:is|are|was|but|gives|yields|makes
    |we)\b)[\w@']+){{0,3}}
    |(?:(?:n't|not) (?:think|believe)|\bI doubt)(?: [\w']+){{0,4}}|\b(?:no|under|below|above)
    |(?<!was )(?<!is )\b(?:replaced|succeeded|overtook|beat|defeated)(?: the)?
    |\b(?:rejected|eliminated|ruled out|(?:wrong|incorrect)(?: options| choices)?):|\[ \]
    |[\w@] ?[+^](?= ?\Z)    |不是|并非|而非|不选|不在|不为|不等于|排除|ไม่ใช่)[^\w@,:—]*\Z""")
NEGATES_AFTER = _cue(r"""
    \A[^\w@,]*(?:(?:is|are|was|does|do|did|would|could|can|seems) ?(?:n'?t|'t|not)\b(?! only)
    |(?:is|are|was|seems|can be|would be) (?:\w+ly |both |all |an? |one )?
    (?:candidate|possibility|distractor|replaced|unlikely|wrong|incorrect|out|false|too|second
    |ruled out|eliminated|excluded)\b
    |s (?:son|daughter|wife|husband|brother|sister|rival)\b|wrong|incorrect|fails|no\W*\Z|[✗✘❌]
    |(?:选项|项)?(?:是|说法)?(?:错|不是|不对|不正确|不符)|では(?:な|あり)|じゃな|[이가] 아[니닙]
    |नहीं|değil|نیست|নয়|ist (?:nicht|falsch)|n'est pas|no es\b)|\A ?[+^] ?[\w@{]""")
INCIDENTAL = _cue(r"""
    \b(?:after|before|in|for|over|per|on|from|during|within|across|among|by|(?<!total )of|each|every
    |step|day|week|part|times|plus|minus|sav(?:es?|ing)|including|en|em|pour|für)
    (?: (?:the|all|those|these|his|her|their))?(?: first| last)? \Z""")
IN_PASSING = _cue(r"\b(?:after|before|with|like|near|than|then|behind|into|(?<=\w )to)(?: the)? \Z")
# All that may stand around an answer that is given alone.
ALONE = _cue(rf"""
    \A(?:[^\w@]|(?:(?:the|this|that) (?:statement|claim|argument|assertion) is|that is|that's|well
    |(?:final |my |overall )?(?:verdict|conclusion|result|sentiment|label|classification|decision
    |prediction|selected \w+)(?=:)
    |sure|I (?:think|believe|guess)|I'd say|{_FILLER}|{HEDGE}|{_THEREFORE})\b|是)*+
    @(?:[^\w@]|[個个本人円元枚匹개명원]|it is|です|입니다|है|选项|项)*\Z""")
OPENS = _cue(r"""
    \A[^\w@]*(?:option |choice |(?:it|that)(?:'s| is) (?=@ ?[:—]))?@(?!(?:[^.]{0,20}@\)?)?,? (?:is
    |are|was|has) )(?:[)\]]
    |[\"' ]*(?:[,:(—–]|- ))
    (?:[^=]*\Z|(?<=,) [a-z]{2})""")

# Answers in words.

LABELS = (
    {
        True: "yes|yep|yeah|oui|sí|sim|sì|ja|да|evet|はい|是的|네|예|نعم|हाँ|ใช่",
        False: "no|nope|nah|non|não|nein|нет|hayır|いいえ|不是|否|아니요|아니오|لا|नहीं|ไม่ใช่",
    },
    {
        True: "true|vrai|verdadero|verdadeiro|vero|wahr|верно|正确",
        False: "false|untrue|faux|falso|falsch|неверно|错误",
    },
    {True: "valid", False: "invalid"},
    {True: "correct", False: "incorrect"},
    {True: "plausible", False: "implausible"},
    {True: "是|对", False: "不对|错"},
)
# Where the answer is one of a set, the others are its rivals.
CLASSES = ("positive negative neutral mixed".split(), "entailment contradiction neutral".split())
# These are answers only where no noun follows: not in "no doubt" or "是一个".
PARTICLES = frozenset(["no", "non", "não", "ja", "لا", "是", "不是", "否", "对", "错", "네", "예"])
# Words that make a name into the name of something else.
MODIFIERS = _cue(r"""
    (?:\b(?:north|south|east|west|new|half|non|anti|ex|pre|post|semi|vice)[ -]
    |[东東西南北新非不])\Z""")
# Words that name no answer, and words that only say what kind of thing an answer is.
COMMON_WORDS = frozenset(
    """a an the and or but of in on at to for from by with as is are was were be been it its this
    that these those there here they he she we you i my his her their our not no yes so then thus
    therefore hence however well sure okay ok certainly course great good question answer thanks
    hello hi ah aha oh hmm wait actually maybe perhaps possibly probably simple easy clear correct
    right which what who when where how why because since if while although also too only just very
    indeed explanation note step final first some many most one both either neither option let
    do does did s has have gas colour color metal element planet animal language city river ocean
    shape dr mr mrs ms prof sir""".split()
)

ASKS_FOR_AN_ORDER = _cue(r"\b(?:sort|arrange|rank|alphabeti[sz]e|(?<!any )order)\b")

ASKS_FOR_A_PERSON = _cue(r"""
    \bwho(?:m|se)?\b|\b(?:which|what) (?:\w+ )?(?:artist|painter|author|writer|poet|composer
    |scientist|physicist|chemist|inventor|explorer|philosopher|president)\b(?!')""")
# "At least 4" answers only such a question.
ASKS_FOR_A_BOUND = _cue(r"\b(?:m(?:ost|ust|ax|in(?!u))|least|\w{3,}est\b|need|requir|enough|can\b)")
ASKS_FOR_A_SET = _cue(r"\A(?:name|list|which|what are)\b(?!.*\b(?:order|sequence|next|first|last))")
ASKS_TO_WORK_OUT = _cue(r"""
    \b(?:simplify|factor(?:i[sz]e)?|expand|compute|evaluate|calculate|what is):?
    [ ](?P<task>.{1,200}?)[.?]?\Z""")

# The language of a reply, as far as its numbers need it.

ENGLISH = _cue(r"\b(?:the|of|and|what|how|answer)\b")
CONTINENTAL = _cue(r"""
    \b(?:der|die|das|ein|ist|sind|wie|les?|est|sont|el|los|es|son|il|è|é|são|os|uma?|het|een
    |adalah|berapa|kaç|bir|giá|bao nhiêu|ile|сколько)\b""")
