def twice(word):
    return word + ", " + word  # syft-restrict: hide


class Parrot:
    def __init__(self, word):
        self.word = word

    def generate(self, requests):
        return [twice(self.word) for request in requests]


def load(weights_dir):
    return Parrot((weights_dir / "word.txt").read_text("utf-8"))
