"""How sampled passages begin. Left to itself, a chat model writes chats, advice and code, and hardly any other text.

A model wrote these for this purpose. They only have to set a manner, which the quantized model then keeps up.
"""

OPENINGS = (
    # Stories, new and old
    "She shut the door behind her and stood listening. “Who’s there?” she",  # noqa: RUF001
    '"You knew," Marcus said. "All this time you knew, and',
    "It was late in the autumn of that year when my uncle, who had long been",
    "CHAPTER IV. The old man made no reply, but rose from his chair, and",
    "“I beg your pardon, sir,” said the landlady, with some warmth, “but",
    "The ship had been drifting for nine days when the captain",
    "There was once a poor miller who had three daughters, and the youngest",
    "I do not know how long I lay there; but when at length I came to myself, the",
    "The inspector knelt beside the body, and then looked up at",
    "“Nay, madam,” cried he, “you do me wrong; for I never",
    "Rain fell on the town all night. In the morning the soldiers came, and",
    "He had loved her once, or thought that he had; and now, as the carriage",
    # Verse, plays, scripture and speeches
    "The wind is in the barley now,\nAnd all the",
    "ACT II. SCENE I. A room in the castle.\n\nKING. What news, my lord? Hath",
    "And it came to pass in those days, that the people",
    "Mr. Speaker, I rise to oppose this bill, because",
    "My dear brother, I received your letter of the 14th, and",
    "It may be objected, that if all our knowledge arises from the senses, then",
    # News and reference
    "LONDON, March 3 - Police said on Tuesday that",
    "Shares fell 4.2 percent on Friday after the company",
    "The visitors took the lead in the 23rd minute, when",
    "The siege began in the spring of 1644, when the army of",
    "Anna Lindqvist (born 12 May 1951) is a Swedish",
    "The river rises in the northern highlands and flows 240 km (150 mi)",
    "The band's second album was released in 1997 and",
    "References\n\n[1] J. Okafor and M. Weiss,",
    # Science, law and trade
    "Abstract. We study the convergence of",
    "Methods: We enrolled 412 patients with",
    "Lemma 2.1. Let $G$ be a finite group and",
    "A train travels 180 km in 2.5 hours. To find",
    "When a star exhausts the hydrogen in its core,",
    "7.2 The Licensee shall not, without prior written consent,",
    "The appellant contends that the trial court erred in",
    "date,region,units,price\n2019-04-01,",
    # Everyday writing
    "honestly i dont get why everyone",
    "We stayed here for three nights and the room was",
    "Heat the oil in a large pan, add the",
    "Q: And where were you at that point?\nA: Well, I mean, I was",
    # Programs and their manuals
    "import os\nimport sys\n\n\ndef",
    "#include <stdio.h>\n\nstatic int",
    "DESCRIPTION\n       This function returns a pointer to",
    "The kernel allocates a buffer for each device, so",
    # Other languages
    "Il était tard quand nous sommes arrivés au",
    "Die Stadt liegt am rechten Ufer des",
    "El gobierno anunció ayer que",
    "Вечером мы долго шли вдоль",
    "这座城市的历史可以追溯到",
    "昨日の夜、駅の近くで",
)
