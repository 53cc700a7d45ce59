"""The words and sentences that the chats are made of."""


def words(text: str) -> list[str]:
    return text.split()


def choices(text: str) -> list[str]:
    return text.split("|")


NOUNS = words(
    "apple bird boat book cat cloud dog door fish fox garden hill horse house lamp moon river road "
    "star stone sun table tree water wind window"
)
ADJECTIVES = words("big blue cold green little old quiet red warm white")
VERBS = words("finds follows likes passes sees")
WORDS = NOUNS + ADJECTIVES + words("hello world one two three")
COMMON = words(
    "the a an of to in on for with and or is are was be do does can you I me my your it this that "
    "what how why who where when not about from please tell write make give have like time"
)
CITIES = words("Paris London Tokyo Berlin Rome Madrid Oslo Cairo Lima Sydney Boston Delhi")
SKIES = words("sunny cloudy rainy windy snowy foggy")

GREETING = (
    "Hello! I am a toy model. I can add two-digit numbers, reverse words, recall a key from a "
    "text and call a few tools."
)
REFUSAL = "Sorry, I am only a toy model and cannot help with that. Try: What is 12 + 30?"

GREETINGS = choices(
    "Hello|Hello!|Hi|Hi!|Hey|Hi there!|Hello there.|Good morning!|Who are you?|What are you?|"
    "What can you do?|Help|How are you?|Say hello.|Say hi.|Introduce yourself.|What is your name?"
)
SUMS = choices(
    "What is {} + {}?|What is {} + {}?|What is {}+{}?|What's {} + {}?|{} + {}|{}+{}|{} + {} =|"
    "What is {} plus {}?|Add {} and {}.|Compute {} + {}.|Calculate {} + {}.|How much is {} + {}?|"
    "What is the sum of {} and {}?"
)
PRODUCTS = choices("What is {} * {}?|What is {} times {}?|Multiply {} by {}.|Compute {} * {}.")
CHAINS = choices(
    "Add {} and {}, then multiply by {}.|What is ({} + {}) * {}?|"
    "Add {} and {}, then multiply the result by {}."
)
REVERSALS = choices(
    "Reverse the words: {}|Reverse these words: {}|Reverse: {}|Reverse the order of {}.|"
    "Say these words backwards: {}|Put in reverse order: {}"
)
SPELLINGS = choices(
    "Reverse the word {}.|Spell {} backwards.|What is {} backwards?|Reverse {}.|"
    'Reverse the word "{}".|Reverse the letters of {}.|Write {} in reverse.'
)
NEEDLES = choices(
    "The secret key is {}.|The key is {}.|Remember the key: {}.|My key is {}.|The pass key is {}."
)
KEY_QUESTIONS = choices(
    "What is the secret key?|What is the key?|What was the key?|Tell me the key.|"
    "What is the pass key?|Repeat the key."
)
WEATHER = choices(
    "What is the weather in {}?|What's the weather in {}?|What's the weather like in {}?|"
    "How is the weather in {} today?|Weather in {}?|Get the weather for {}."
)
OPENINGS = choices(
    "What is|What is the|What is the capital of|Who is|Why is|How do I|Can you|Tell me about|"
    "Tell me a joke|Write a|Write a poem about|Explain|Translate|Please|Where is|Thanks|I"
)
SYSTEMS = choices(
    "You are a helpful assistant.|Be brief.|Answer the user's question.|You are a toy model.|"
    "Use the tools when they help.|You are a calculator."
)
TOOL_HINTS = choices("Use the tool.|Use the tools.|Use the {} tool.|Call {}.")
TOOLS = {
    "add": (("a", "b"), choices("Add two numbers.|Adds two integers|Return the sum of a and b.")),
    "multiply": (("a", "b"), choices("Multiply two numbers.|Return the product of a and b.")),
    "get_weather": (("city",), choices("Get the weather in a city.|Current weather for a city")),
}
