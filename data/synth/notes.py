"""Generated notes. The finding that matters comes after the first paragraph, beside others that are denied."""

import random
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Language:
    space: str
    headings: tuple[str, ...]
    subjects: tuple[str, ...]
    states: tuple[str, ...]
    sentences: tuple[str, ...]
    assessment: str
    affirmed: str
    denied: str
    history: str
    complication: str
    decoys: tuple[str, ...]
    endings: tuple[str, str]


ENGLISH = Language(
    space=" ",
    headings=("History:", "Examination:", "Medications:", "Results:", "Nursing:", "Plan:"),
    subjects=(
        "appetite",
        "sleep",
        "the wound",
        "breathing",
        "the abdomen",
        "mobility",
        "urine output",
        "the skin",
        "mood",
    ),
    states=("unchanged", "a little better", "as expected", "hard to judge", "noted", "under review", "stable"),
    sentences=(
        "On the round {subject} was {state}.",
        "The nurse found {subject} {state} at {number} minutes past the hour.",
        "Today {subject} is {state} and will be checked again in {number} minutes.",
        "The family asked about {subject}, which is {state}.",
    ),
    assessment="Assessment:",
    affirmed="Has {}.",
    denied="No {}.",
    history="cancer",
    complication="shock",
    decoys=("rash", "cough", "nausea", "gout"),
    endings=("The patient went home in good condition.", "The patient died in hospital."),
)
CHINESE = Language(
    space="",
    headings=("现病史：", "体格检查：", "用药情况：", "辅助检查：", "护理记录：", "诊疗计划："),
    subjects=("食欲", "睡眠", "伤口", "呼吸", "腹部", "活动能力", "尿量", "皮肤", "精神状态"),
    states=("较前无变化", "略有好转", "符合预期", "难以判断", "已记录", "有待观察", "平稳"),
    sentences=(
        "查房时患者{subject}{state}。",
        "护士于{number}分钟前观察到{subject}{state}。",
        "今日{subject}{state}，{number}分钟后复查。",
        "家属询问{subject}情况，告知{state}。",
    ),
    assessment="评估：",
    affirmed="有{}。",
    denied="无{}。",
    history="肿瘤",
    complication="休克",
    decoys=("皮疹", "咳嗽", "恶心", "痛风"),
    endings=("患者好转出院。", "患者抢救无效死亡。"),
)
SENTENCE_WORDS = 10
PARAGRAPH_SENTENCES = 6


class NoteWriter:
    def __init__(self, language: Language, copied: float, words: int, seed: int) -> None:
        self._language = language
        self._copied = copied
        self._words = words
        self._rng = random.Random(seed)

    def admission(self, history: bool) -> str:
        return "\n\n".join([*self._paragraphs(), self._assessment(self._language.history, history)])

    def progress(self, complication: bool) -> Iterator[str]:
        """One note after another, each repeating some paragraphs of the one before."""
        paragraphs = self._paragraphs()
        while True:
            yield "\n\n".join([*paragraphs, self._assessment(self._language.complication, complication)])
            for number in range(len(paragraphs)):
                is_copied = self._rng.random() < self._copied
                if not is_copied:
                    paragraphs[number] = self._paragraph(number)

    def discharge(self, died: bool) -> str:
        return "\n\n".join([self._language.endings[died], *self._paragraphs()])

    def _paragraphs(self) -> list[str]:
        count = self._words * self._rng.lognormvariate(0, 0.4) / SENTENCE_WORDS / PARAGRAPH_SENTENCES
        return [self._paragraph(number) for number in range(max(round(count), 1))]

    def _paragraph(self, number: int) -> str:
        language = self._language
        length = min(PARAGRAPH_SENTENCES, self._words // SENTENCE_WORDS)
        sentences: list[str] = []
        while len(sentences) < length or len("".join(sentences)) < 80:  # long enough to be a chunk of its own
            sentences.append(self._sentence())
        return language.space.join([language.headings[number % len(language.headings)], *sentences])

    def _sentence(self) -> str:
        subject = self._rng.choice(self._language.subjects)
        state = self._rng.choice(self._language.states)
        number = self._rng.choice(range(60))
        template = self._rng.choice(self._language.sentences)
        return template.format(subject=subject, state=state, number=number)

    def _assessment(self, finding: str, present: bool) -> str:
        """One finding is affirmed and two are denied, so that counting words tells nothing."""
        language = self._language
        findings = [finding, *self._rng.sample(language.decoys, 2)]
        affirmed = finding if present else findings[1]
        self._rng.shuffle(findings)

        sentences = []
        for mentioned in findings:
            template = language.affirmed if mentioned == affirmed else language.denied
            sentences.append(template.format(mentioned))
        return language.space.join([language.assessment, *sentences])
