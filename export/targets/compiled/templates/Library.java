package charlstm;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.text.Normalizer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;

/**
 * A character LSTM of @vocabulary_size@ characters, with @precision@ weights, in lib@name@.so.
 *
 * <p>Threads may share one, and there is nothing to close. Bad input throws an
 * IllegalArgumentException. Keep this class in its package and under its name, by which the library
 * finds it. Android's default rules for R8 and ProGuard do that.
 */
public final class @class_name@ {
    private static final int VOCABULARY_SIZE = @vocabulary_size@, STATE_FLOATS = @state_bytes@ / 4;
    private static final int STORED_BYTES = @stored_bytes@, CHARACTER_BYTES = @widest@;
    private static final int KEYBOARD_BYTES = @keyboard_bytes@, WORD_BYTES = @word_bytes@;
    private static final int TAIL = 1024; // of a text, that is passed on; a keyboard reads far less
    private static final boolean NFC = @nfc@;
    private static final int LARGEST_ARRAY = Integer.MAX_VALUE - 8;

    static {
        System.loadLibrary("@name@");
    }

    /** The model's memory of a text. It never changes, so keep one to fork it or go back to it. */
    public static final class State {
        private final float[] values;

        private State(float[] values) {
            this.values = values;
        }

        /** The natural-log probability of each next character, by token. */
        public float[] logProbabilities() {
            return Arrays.copyOfRange(values, STATE_FLOATS - VOCABULARY_SIZE, STATE_FLOATS);
        }

        /** Bytes that Python and every other library of this checkpoint read. */
        public byte[] toBytes() {
            byte[] stored = new byte[STORED_BYTES];
            checked(nativeSave(values, stored));
            return stored;
        }

        public static State fromBytes(byte[] stored) {
            float[] values = new float[STATE_FLOATS];
            checked(nativeRestore(values, stored));
            return new State(values);
        }
    }

    /** The options of {@link #generate}. Each method sets one and returns this object. */
    public static final class Sampling {
        private float temperature = @temperature@f, topP = 1, minP;
        private int topK = VOCABULARY_SIZE;
        private byte[] allowed, banned, stop;
        private Long seed;

        /** 0 is greedy. The default is @temperature@. */
        public Sampling temperature(double temperature) {
            this.temperature = (float) temperature;
            return this;
        }

        /** Keeps the k likeliest characters. */
        public Sampling topK(int k) {
            if (k < 1) throw new IllegalArgumentException("topK is " + k + ", but must be above 0");
            topK = k;
            return this;
        }

        /** Then keeps the likeliest whose probabilities add up to p. */
        public Sampling topP(double p) {
            if (p <= 0) throw new IllegalArgumentException("topP is " + p + ", but must be above 0");
            topP = Math.max((float) p, Float.MIN_NORMAL); // the library takes 0 for no limit
            return this;
        }

        /** Then keeps those at least p times as likely as the best. */
        public Sampling minP(double p) {
            minP = (float) p;
            return this;
        }

        public Sampling allowed(String characters) {
            allowed = characterSet(characters);
            return this;
        }

        public Sampling banned(String characters) {
            banned = characterSet(characters);
            return this;
        }

        /** The text ends before this. A model of lines stops at a line break, unless given "". */
        public Sampling stop(String text) {
            stop = text == null ? null : terminated(normalized(text));
            return this;
        }

        /** Gives the same text as in Python. Without one, each call draws anew. */
        public Sampling seed(long seed) {
            this.seed = seed;
            return this;
        }

        @Override
        public String toString() {
            return "temperature " + temperature + ", topK " + topK + ", topP " + topP + ", minP " + minP;
        }
    }

    /** The options of {@link #complete}. Each method sets one and returns this object. */
    public static final class Search {
        private int maxLength = @max_length@, beam = @beam@;
        private byte[] boundary;

        /** A suffix this long is returned as it is. The default is @max_length@. */
        public Search maxLength(int maxLength) {
            this.maxLength = maxLength;
            return this;
        }

        /** How many prefixes are kept. The default is @beam@. */
        public Search beam(int beam) {
            this.beam = beam;
            return this;
        }

        /** A suffix ends before any of these. By default it ends with the word. */
        public Search boundary(String characters) {
            boundary = characterSet(characters);
            return this;
        }

        @Override
        public String toString() {
            return "maxLength " + maxLength + ", beam " + beam;
        }
    }

    public static final class Completion {
        public final String suffix;
        public final float logProbability;

        private Completion(String suffix, float logProbability) {
            this.suffix = suffix;
            this.logProbability = logProbability;
        }

        @Override
        public String toString() {
            return suffix + " (" + logProbability + ")";
        }
    }

    public static final class Step {
        public final float[] logits;
        public final State state;

        private Step(float[] logits, State state) {
            this.logits = logits;
            this.state = state;
        }
    }

    public static final class Suggestion {
        public final String word;
        public final float logProbability;

        private Suggestion(String word, float logProbability) {
            this.word = word;
            this.logProbability = logProbability;
        }

        @Override
        public String toString() {
            return word + " (" + logProbability + ")";
        }
    }

    /**
     * One user's layout, blocked words and learnt words. Threads that share it take turns.
     *
     * <p>A text is what stands before the caret. Points are x and y in turn, in key widths: on
     * QWERTY, q is at (0, 0), a at (0.5, 1) and z at (1.5, 2).
     */
    public final class Keyboard {
        private final ByteBuffer memory = ByteBuffer.allocateDirect(KEYBOARD_BYTES);

        private Keyboard() {
            checked(nativeKeyboardStart(memory));
        }

        /** Up to n words to replace the last, best first. Give a tap for each letter, or none. */
        public synchronized List<Suggestion> suggest(String text, int n, float... taps) {
            if (n < 1) throw new IllegalArgumentException("n is " + n + ", but must be above 0");
            int most = Math.min(n, @most_suggestions@);
            int[] found = new int[3 * most]; // an offset, a size and a float's bits
            byte[] words = new byte[most * WORD_BYTES];
            List<Suggestion> suggestions = new ArrayList<>();
            try (Scratch scratch = new Scratch()) {
                byte[] typed = composed(tail(text, TAIL));
                int count = checked(nativeSuggest(memory, typed, taps, found, words, scratch.buffer));
                for (int at = 0; at < 3 * count; at += 3) {
                    String word = new String(words, found[at], found[at + 1], StandardCharsets.UTF_8);
                    suggestions.add(new Suggestion(word, Float.intBitsToFloat(found[at + 2])));
                }
            }
            return suggestions;
        }

        /** The word that a space commits: a correction, or the last word as it is. */
        public synchronized String correct(String text, float... taps) {
            byte[] typed = composed(tail(text, TAIL)), word = new byte[WORD_BYTES];
            try (Scratch scratch = new Scratch()) {
                int size = checked(nativeCorrect(memory, typed, taps, word, scratch.buffer));
                return size > 0 ? new String(word, 0, size, StandardCharsets.UTF_8) : lastWord(text);
            }
        }

        /** The word being typed, which a suggestion or a correction replaces. */
        public String lastWord(String text) {
            for (long reach = TAIL; ; reach *= 4) {
                byte[] end = tail(text, reach).getBytes(StandardCharsets.UTF_8);
                int size = checked(nativeLastWord(end));
                if (size < reach / 2) return new String(end, end.length - size, size, StandardCharsets.UTF_8);
            }
        }

        /** Counts the words of a text that the user wrote, such as a message that was sent. */
        public synchronized void learn(String text) {
            checked(nativeLearn(memory, composed(text)));
        }

        /** Erases all that was learnt of a word, in any case. */
        public synchronized void forget(String word) {
            checked(nativeForget(memory, composed(word)));
        }

        /** This word is never suggested again, in any case. */
        public synchronized void block(String word) {
            checked(nativeBlock(memory, composed(word)));
        }

        /** Replaces the layout, with a centre for each character of the keys. */
        public synchronized void setLayout(String keys, float... centres) {
            checked(nativeSetLayout(memory, utf8(keys), centres));
        }

        /** What was learnt, as bytes that Python and every other library read. */
        public synchronized byte[] saveLearnt() {
            byte[] stored = new byte[@learnt_bytes@];
            return Arrays.copyOf(stored, checked(nativeSaveLearnt(memory, stored)));
        }

        public synchronized void restoreLearnt(byte[] stored) {
            checked(nativeRestoreLearnt(memory, stored));
        }

        private String tail(String text, long length) {
            return text.substring((int) Math.max(0, text.length() - length));
        }

        /** An editor may hold half of a surrogate pair for a moment, so that is no error here. */
        private byte[] composed(String text) {
            return Normalizer.normalize(text, Normalizer.Form.NFC).getBytes(StandardCharsets.UTF_8);
        }
    }

    /** Scratch space for one call. What has the usual size is kept for a later one. */
    private final class Scratch implements AutoCloseable {
        final ByteBuffer buffer;

        Scratch() {
            this(0);
        }

        Scratch(int bytes) {
            ByteBuffer kept = bytes <= usualBytes ? spare.poll() : null;
            buffer = kept != null ? kept : ByteBuffer.allocateDirect(Math.max(bytes, usualBytes));
        }

        @Override
        public void close() {
            if (buffer.capacity() == usualBytes) spare.add(buffer);
        }
    }

    private final int usualBytes = (int) searchBytes(@beam@, @max_length@);
    private final Queue<ByteBuffer> spare = new ConcurrentLinkedQueue<>();
    private final State start;

    public @class_name@() {
        float[] values = new float[STATE_FLOATS];
        try (Scratch scratch = new Scratch()) {
            checked(nativeStart(values, scratch.buffer));
        }
        start = new State(values);
    }

    /** The characters, in token order. */
    public List<String> vocabulary() {
        List<String> characters = new ArrayList<>();
        for (int token = 0; token < VOCABULARY_SIZE; token++) {
            characters.add(new String(new int[] {checked(nativeCodePoint(token))}, 0, 1));
        }
        return characters;
    }

    /** The text as the model reads it. Scores line up with its code points. */
    public String normalize(String text) {
        return normalized(text);
    }

    /** The state before any text. */
    public State start() {
        return start;
    }

    /** The state after reading a text. Give a letter and its accents, or a CR LF, in one call. */
    public State feed(State state, String text) {
        float[] values = state.values.clone();
        try (Scratch scratch = new Scratch()) {
            checked(nativeFeed(values, utf8(normalized(text)), scratch.buffer));
        }
        return new State(values);
    }

    /** The natural-log probability of each character. */
    public float[] score(String text) {
        return score(start, text);
    }

    public float[] score(State state, String text) {
        String read = normalized(text);
        float[] scores = new float[read.codePointCount(0, read.length())];
        try (Scratch scratch = new Scratch()) {
            checked(nativeScore(state.values.clone(), utf8(read), scores, scratch.buffer));
        }
        return scores;
    }

    /** What follows the prompt: so many characters, or those before the stop. */
    public String generate(String prompt, int length) {
        return generate(prompt, length, new Sampling());
    }

    public String generate(String prompt, int length, Sampling sampling) {
        return generate(feed(start, prompt), length, sampling);
    }

    public String generate(State state, int length, Sampling sampling) {
        byte[] text = new byte[room(textBytes(length), "length", length)];
        long seed = sampling.seed != null ? sampling.seed : ThreadLocalRandom.current().nextLong();
        int topK = sampling.topK < VOCABULARY_SIZE ? sampling.topK : 0;
        try (Scratch scratch = new Scratch()) {
            int size = nativeGenerate(state.values.clone(), length, seed, sampling.temperature, topK,
                    sampling.topP, sampling.minP, sampling.allowed, sampling.banned, sampling.stop,
                    text, scratch.buffer);
            if (size < 0) throw refusal(size, "length " + length + ", " + sampling);
            return new String(text, 0, size, StandardCharsets.UTF_8);
        }
    }

    /** The n likeliest ways for the last word to end, best first. */
    public List<Completion> complete(String prompt, int n) {
        return complete(feed(start, prompt), n);
    }

    public List<Completion> complete(State state, int n) {
        return complete(state, n, new Search());
    }

    public List<Completion> complete(State state, int n, Search search) {
        int maxLength = search.maxLength, beam = Math.max(n, search.beam);
        int bytes = room(searchBytes(beam, maxLength), "the beam times maxLength", (long) beam * maxLength);
        int[] found = new int[3 * Math.max(n, 0)]; // an offset, a size and a float's bits
        byte[] text = new byte[room(n * textBytes(maxLength), "n", n)];
        List<Completion> completions = new ArrayList<>();
        try (Scratch scratch = new Scratch(bytes)) {
            int count = nativeComplete(state.values, n, maxLength, search.beam, search.boundary,
                    found, text, scratch.buffer);
            if (count < 0) throw refusal(count, "n " + n + ", " + search);
            for (int at = 0; at < 3 * count; at += 3) {
                String suffix = new String(text, found[at], found[at + 1], StandardCharsets.UTF_8);
                completions.add(new Completion(suffix, Float.intBitsToFloat(found[at + 2])));
            }
        }
        return completions;
    }

    /** A new keyboard, with QWERTY keys and nothing blocked or learnt. Keep it between keystrokes. */
    public Keyboard keyboard() {
        if (KEYBOARD_BYTES > 0) return new Keyboard();
        throw new IllegalStateException("this library has no word list. Export it with --words");
    }

    /** The raw step, which applies no reset: the logits and the state after one token. */
    public Step step(State state, int token) {
        float[] values = state.values.clone(), logits = new float[VOCABULARY_SIZE];
        try (Scratch scratch = new Scratch()) {
            int status = nativeStep(values, token, logits, scratch.buffer);
            if (status < 0) throw refusal(status, "token " + token);
        }
        return new Step(logits, new State(values));
    }

    /** Whether this device computes the same bits as the machine that exported the model. */
    public boolean selfTest() {
        try (Scratch scratch = new Scratch()) {
            return nativeSelfTest(new float[STATE_FLOATS], scratch.buffer) == 0;
        }
    }

    /** The instruction set that runs on this CPU. */
    public String kernel() {
        return nativeKernel();
    }

    private static String normalized(String text) {
        text = text.replace("\r\n", "\n").replace('\r', '\n');
        return NFC ? Normalizer.normalize(text, Normalizer.Form.NFC) : text;
    }

    /** String.getBytes would turn half of a surrogate pair into a question mark. */
    private static byte[] utf8(String text) {
        try {
            ByteBuffer encoded = StandardCharsets.UTF_8.newEncoder().encode(CharBuffer.wrap(text));
            return Arrays.copyOf(encoded.array(), encoded.limit());
        } catch (CharacterCodingException error) {
            throw new IllegalArgumentException(
                    "the text has half of a surrogate pair. Cut it between code points", error);
        }
    }

    private static byte[] terminated(String option) {
        if (option.indexOf(0) >= 0) {
            throw new IllegalArgumentException("an option cannot hold U+0000. Remove it");
        }
        return utf8(option + '\0');
    }

    private static byte[] characterSet(String characters) {
        return characters == null ? null : terminated(normalized(characters) + characters);
    }

    /* Sizes are doubles, which no option can overflow. */
    private static double textBytes(int length) {
        return (double) CHARACTER_BYTES * Math.max(length, 0) + 1;
    }

    private static double searchBytes(double beam, int maxLength) {
        double length = Math.max(maxLength, 0);
        return @search_bytes@ + 4 * length + beam * (@beam_bytes@ + @node_bytes@ * length);
    }

    /** A size below 0 comes from an option that the library then refuses. */
    private static int room(double bytes, String option, long value) {
        if (bytes <= LARGEST_ARRAY) return (int) Math.max(bytes, 0);
        throw new IllegalArgumentException(option + " is " + value + ", which needs over 2 GB. Lower it");
    }

    private static int checked(int result) {
        if (result < 0) throw new IllegalArgumentException(nativeMessage(result));
        return result;
    }

    private static IllegalArgumentException refusal(int status, String options) {
        return new IllegalArgumentException(nativeMessage(status) + " (" + options + ")");
    }

    private static native int nativeStart(float[] state, ByteBuffer scratch);

    private static native int nativeFeed(float[] state, byte[] text, ByteBuffer scratch);

    private static native int nativeScore(float[] state, byte[] text, float[] scores, ByteBuffer scratch);

    private static native int nativeGenerate(float[] state, int length, long seed, float temperature,
            int topK, float topP, float minP, byte[] allowed, byte[] banned, byte[] stop, byte[] text,
            ByteBuffer scratch);

    private static native int nativeComplete(float[] state, int n, int maxLength, int beam,
            byte[] boundary, int[] completions, byte[] text, ByteBuffer scratch);

    private static native int nativeStep(float[] state, int token, float[] logits, ByteBuffer scratch);

    private static native int nativeSave(float[] state, byte[] stored);

    private static native int nativeRestore(float[] state, byte[] stored);

    private static native int nativeSelfTest(float[] state, ByteBuffer scratch);

    private static native int nativeKeyboardStart(ByteBuffer keyboard);

    private static native int nativeSuggest(ByteBuffer keyboard, byte[] text, float[] taps,
            int[] suggestions, byte[] words, ByteBuffer scratch);

    private static native int nativeCorrect(ByteBuffer keyboard, byte[] text, float[] taps, byte[] word,
            ByteBuffer scratch);

    private static native int nativeLastWord(byte[] text);

    private static native int nativeSetLayout(ByteBuffer keyboard, byte[] keys, float[] centres);

    private static native int nativeLearn(ByteBuffer keyboard, byte[] text);

    private static native int nativeForget(ByteBuffer keyboard, byte[] word);

    private static native int nativeBlock(ByteBuffer keyboard, byte[] word);

    private static native int nativeSaveLearnt(ByteBuffer keyboard, byte[] stored);

    private static native int nativeRestoreLearnt(ByteBuffer keyboard, byte[] stored);

    private static native int nativeCodePoint(int token);

    private static native String nativeKernel();

    private static native String nativeMessage(int status);
}
