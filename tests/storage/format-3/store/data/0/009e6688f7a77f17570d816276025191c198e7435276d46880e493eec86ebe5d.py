def signals(texts):
    return {"bridges": [text.count("Brücke") for text in texts]}
