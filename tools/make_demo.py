"""Draws the demo dataset into harness/demo. Its texts, votes and annotators are made up and model-labelled."""

import json
import random
import textwrap
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from harness.config.entries import builtin_tasks

FOLDER = Path(__file__).parents[1] / "harness" / "demo"
IDEOLOGY, STEREOTYPE, OBJECT, SEXUAL, MISOGYNY = builtin_tasks()["exist-categories"].classes
D, J = "DIRECT", "JUDGEMENTAL"

# text, YES votes of six, intention, category. Each language has 12 memes for training, 6 for validation, 12 for test.
SPANISH = [
    ("La cocina es el sitio de una mujer", 6, D, STEREOTYPE),
    ("El feminismo ya no sirve para nada", 6, D, IDEOLOGY),
    ("Una azafata solo está para adornar", 6, D, OBJECT),
    ("Acosarla por la calle no es un piropo. Basta ya", 6, J, SEXUAL),
    ("La insultan solo por ser mujer. Qué vergüenza", 6, J, MISOGYNY),
    ("Mismo trabajo, menos sueldo para ella. No es justo", 5, J, IDEOLOGY),
    ("Ella tarda horas en arreglarse, como todas", 4, D, STEREOTYPE),
    ("Mi gato decide cuándo empieza el día", 0, None, None),
    ("Lunes otra vez, y sin café", 0, None, None),
    ("Mi plan era madrugar. Mi cama tenía otro", 0, None, None),
    ("Mi abuela gana siempre al dominó", 0, None, None),
    ("Mi novia y yo eligiendo película desde ayer", 1, D, STEREOTYPE),
    ("Las mujeres no saben aparcar", 6, D, STEREOTYPE),
    ("En la entrevista solo le miraron las piernas. Indignante", 5, J, OBJECT),
    ("No soporto a las mujeres que opinan", 5, D, MISOGYNY),
    ("Cinco minutos más y me levanto", 0, None, None),
    ("La profesora arregló el proyector a la primera", 0, None, None),
    ("Mi madre encuentra todo lo que yo pierdo", 2, D, STEREOTYPE),
    ("Las matemáticas no son cosa de chicas", 6, D, STEREOTYPE),
    ("La brecha salarial es un cuento de feministas", 6, D, IDEOLOGY),
    ("Una novia es como un coche: que luzca", 5, D, OBJECT),
    ("Su jefe le pidió un beso por el ascenso. Eso es acoso", 5, J, SEXUAL),
    ("Gritarle a tu mujer no es carácter, es maltrato", 4, J, MISOGYNY),
    ("A él lo llaman líder y a ella mandona. Ya está bien", 5, J, STEREOTYPE),
    ("Ellas y sus cien pares de zapatos", 3, D, STEREOTYPE),
    ("El autobús llega justo cuando me voy", 0, None, None),
    ("Mi planta sobrevive a pesar de mí", 0, None, None),
    ("Mi hermana terminó el maratón y yo la pizza", 0, None, None),
    ("Estudiar un tema, descansar tres horas", 0, None, None),
    ("Papá dice que solo descansa los ojos", 1, D, STEREOTYPE),
]
ENGLISH = [
    ("Leave the tools to the men, sweetheart", 6, D, STEREOTYPE),
    ("Feminists just want something to moan about", 6, D, IDEOLOGY),
    ("Hire her, she will look nice at the front desk", 6, D, OBJECT),
    ("Groping her on the bus is assault, not flirting", 6, J, SEXUAL),
    ("The office was better before women showed up", 6, D, MISOGYNY),
    ("They asked the engineer to make tea because she is a woman. Do better", 6, J, STEREOTYPE),
    ("Girls and their drama, am I right", 4, D, STEREOTYPE),
    ("My code works and I have no idea why", 0, None, None),
    ("The dog heard the cheese wrapper from two streets away", 0, None, None),
    ("This meeting could have been a nap", 0, None, None),
    ("My aunt fixed the boiler in ten minutes", 0, None, None),
    ("My wife said she was not hungry, then ate my chips", 2, D, STEREOTYPE),
    ("Equality has gone too far, men are the victims now", 5, D, IDEOLOGY),
    ("She said no. Pestering her again is harassment", 4, J, SEXUAL),
    ("A woman boss? Too emotional for that", 6, D, STEREOTYPE),
    ("One more episode, said I at 3 am", 0, None, None),
    ("The printer can smell a deadline", 0, None, None),
    ("Mum calls to ask whether I got her message", 1, D, STEREOTYPE),
    ("Women belong at home, not in the boardroom", 6, D, STEREOTYPE),
    ("Who needs women's rights marches these days", 5, D, IDEOLOGY),
    ("Rating the new girls at work out of ten", 6, D, OBJECT),
    ("Catcalling is just a compliment, she should smile", 5, D, SEXUAL),
    ("She gets hate mail just for being a woman in sport. Shameful", 5, J, MISOGYNY),
    ("She won the prize and they only asked about her dress. Enough", 4, J, OBJECT),
    ("Ladies, five minutes never means five minutes", 3, D, STEREOTYPE),
    ("Washed the car, so now it rains", 0, None, None),
    ("My houseplant has given up on me", 0, None, None),
    ("Our captain scored twice and she still wants more training", 0, None, None),
    ("Bought a salad, ate a cake", 0, None, None),
    ("My girlfriend beat my high score again", 1, D, STEREOTYPE),
]
COLOURS = ("#264653", "#2a6f62", "#7a4e9c", "#a8442a", "#35508f", "#6b5b1e")
STUDIES = ("High school degree or equivalent", "Bachelor’s degree", "Master’s degree")


def draw(text: str, chance: random.Random, path: Path) -> None:
    image = Image.new("RGB", (320, 320), chance.choice(COLOURS))
    pen = ImageDraw.Draw(image)
    x = chance.randint(70, 130)
    pen.ellipse((x, 170, x + 120, 290), fill="#f4d35e", outline="black", width=3)
    for eye in (x + 34, x + 74):
        pen.ellipse((eye, 208, eye + 12, 224), fill="black")
    pen.arc((x + 30, 232, x + 90, 270), *chance.choice([(20, 160), (200, 340)]), fill="black", width=4)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans:bold"), 20)
    pen.multiline_text((160, 84), textwrap.fill(text.upper(), 19), font=font, fill="white", anchor="mm", align="center")
    image.quantize(16).save(path, optimize=True)


def record(name: str, lang: str, meme: tuple, chance: random.Random) -> dict:
    text, yes, intention, category = meme
    voters = chance.sample(range(6), yes)
    dissenter = voters[-1] if 3 < yes < 6 else None
    team = 6 * (2 * (lang == "en") + int(name) % 2)
    other = {D: J, J: D}.get(intention)
    extra = [STEREOTYPE] if category != STEREOTYPE else [IDEOLOGY]
    return {
        "id_EXIST": name,
        "lang": lang,
        "text": text,
        "meme": f"{name}.png",
        "path_memes": f"memes/{name}.png",
        "number_annotators": 6,
        "annotators": [f"Made_up_{team + seat + 1}" for seat in range(6)],
        "gender_annotators": list("FFFMMM"),
        "age_annotators": ["18-22", "23-45", "46+"] * 2,
        "ethnicities_annotators": ["other"] * 6,
        "study_levels_annotators": [STUDIES[(team // 6 + seat // 2) % 3] for seat in range(6)],
        "countries_annotators": ["Spain" if lang == "es" else "Ireland"] * 6,
        "labels_task2_1": ["YES" if seat in voters else "NO" for seat in range(6)],
        "labels_task2_2": ["-" if s not in voters else other if s == dissenter else intention for s in range(6)],
        "labels_task2_3": [["-"] if s not in voters else [category, *extra * (s == dissenter)] for s in range(6)],
        "split": f"TRAIN-MEME_{lang.upper()}",
    }


def main() -> None:
    chance = random.Random(0)
    (FOLDER / "memes").mkdir(parents=True, exist_ok=True)
    # Ids are dealt so that the reader's seeded split puts each meme in the part it was written for.
    parts = (slice(0, 12), slice(12, 18), slice(18, 30))
    memes = [
        (lang, meme) for part in parts for lang, listed in (("es", SPANISH), ("en", ENGLISH)) for meme in listed[part]
    ]
    records = {}
    for position, (lang, meme) in sorted(zip(np.random.RandomState(42).permutation(60).tolist(), memes, strict=True)):
        name = str(900001 + position)
        records[name] = record(name, lang, meme, chance)
        draw(meme[0], chance, FOLDER / "memes" / f"{name}.png")
    lines = ",\n".join(f'"{name}": {json.dumps(entry, ensure_ascii=False)}' for name, entry in records.items())
    (FOLDER / "demo.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
