/* A Valgrind tool that counts the instructions of a running server, by function.
 *
 * Callgrind counts as well, but it cannot name a Python function, cannot be asked for a forked
 * child's figures, and is several times slower. Here each process keeps its counts in a mapped
 * file, so that perfci takes a window by reading that file twice and never disturbs the server.
 *
 * Every instruction is counted once for the native function that holds it, and once for the chain
 * of Python calls that it ran under. workers/device/perfci_counting.py speaks to the tool from
 * inside Python, and tables.py reads the file.
 */

#include "pub_tool_basics.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_clientstate.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_options.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

#if defined(VGA_amd64)
#include "libvex_guest_amd64.h"
#define FIRST_ARGUMENT offsetof(VexGuestAMD64State, guest_RDI)
#elif defined(VGA_arm64)
#include "libvex_guest_arm64.h"
#define FIRST_ARGUMENT offsetof(VexGuestARM64State, guest_X0)
#endif

/* Valgrind's core has these, though its headers for tools leave them out. */
extern void VG_(discard_translations)(Addr start, ULong size, const HChar *who);
extern SysRes VG_(do_syscall)(UWord number, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord,
                              RegWord, RegWord);

/* ---- The file. tables.py has the same layout. ---- */

#define MAX_STEPS (1 << 16)
#define MAX_ROWS (1 << 19)
#define MAX_TEXT (1 << 24)
#define PAGE (1 << 16)

enum Kind { PYTHON, NATIVE, LEFT_OUT };
enum FixedRow { NO_PYTHON, COLLECTION };

typedef struct {
    ULong instructions, in_gaps, calls;
    UInt caller;
    /* Where "line\tfile\tfunction" starts in the text. */
    UInt name : 30, kind : 2;
} Row;

static struct {
    ULong rows_used, text_used, steps, step_us;
    /* The instructions since the step before, and those of them with no step queued. */
    struct Step { ULong instructions, gap; } latest_steps[MAX_STEPS];
    Row rows[MAX_ROWS];
    HChar text[MAX_TEXT];
} __attribute__((aligned(PAGE))) file;

/* perfci fills this in before its first window. Start-up is quicker uncounted. */
static volatile struct { UInt is_on, cpu; } __attribute__((aligned(PAGE))) order;
static Bool is_counting;

static const HChar *folder;
/* These are private, since a parent goes on adding to the file while its child copies it. */
static UInt rows_used, text_used;

static void map_over(volatile void *address, SizeT size, Int protection, Int descriptor) {
    SysRes mapped = VG_(do_syscall)(__NR_mmap, (UWord)address, size, protection,
                                    VKI_MAP_SHARED | VKI_MAP_FIXED, descriptor, 0, 0, 0);
    tl_assert2(!sr_isError(mapped), "perfci cannot map its counts in %s", folder);
    VG_(close)(descriptor);
}

static void write_at(Int descriptor, const void *part, SizeT size) {
    VG_(lseek)(descriptor, (const HChar *)part - (const HChar *)&file, VKI_SEEK_SET);
    VG_(write)(descriptor, part, size);
}

static ULong steps_queued;

/* The new file takes the old one's addresses, since translated code holds them. */
static void start_own_file(ThreadId unused) {
    HChar path[VKI_PATH_MAX];
    SysRes opened;
    Int attempt = 0;
    do {
        VG_(snprintf)(path, sizeof path, "%s/%d-%d.counts", folder, VG_(getpid)(), attempt++);
        opened = VG_(open)(path, VKI_O_RDWR | VKI_O_CREAT | VKI_O_EXCL, 0644);
    } while (sr_isError(opened) && sr_Err(opened) == VKI_EEXIST);
    tl_assert2(!sr_isError(opened), "perfci cannot write its counts to %s", path);
    Int descriptor = sr_Res(opened);
    VG_(do_syscall)(__NR_ftruncate, descriptor, sizeof file, 0, 0, 0, 0, 0, 0);
    write_at(descriptor, file.rows, rows_used * sizeof(Row));
    write_at(descriptor, file.text, text_used);
    map_over(&file, sizeof file, VKI_PROT_READ | VKI_PROT_WRITE, descriptor);
    for (UInt index = 0; index < rows_used; index++)
        file.rows[index].instructions = file.rows[index].in_gaps = file.rows[index].calls = 0;
    file.text_used = text_used;
    file.rows_used = rows_used;
    steps_queued = 0;
}

/* Returns 0, the program's own name, once the text is full. */
static UInt add_name(const HChar *function, const HChar *path, UInt line) {
    enum { LONGEST = 2000 };
    UInt start = text_used;
    if (start + LONGEST > MAX_TEXT) return 0;
    HChar *text = file.text + start;
    VG_(snprintf)(text, LONGEST, "%u\t%s\t%s", line, path, function);
    file.text_used = text_used += VG_(strlen)(text) + 1;
    return start;
}

/* Returns the caller's row once the table is full, so that no instruction is lost. */
static UInt add_row(UInt name, UInt caller, enum Kind kind) {
    if (rows_used == MAX_ROWS) return caller;
    file.rows[rows_used] = (Row){.caller = caller, .name = name, .kind = kind};
    file.rows_used = ++rows_used;
    return rows_used - 1;
}

/* ---- One hash table finds rows and names. Zero stands for "not there yet". ---- */

#define SLOTS (4 * MAX_ROWS)
static struct { ULong key; UInt value; } slots[SLOTS];
static UInt slots_used;

static ULong mix(ULong hash, ULong value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15ULL;
    return hash ^ (hash >> 29);
}

static ULong mix_text(ULong hash, const HChar *text) {
    while (*text) hash = mix(hash, *text++);
    return hash;
}

static UInt *slot_of(ULong key) {
    static UInt overflow;
    UInt index = key % SLOTS;
    while (slots[index].key && slots[index].key != key) index = (index + 1) % SLOTS;
    if (!slots[index].key) {
        if (slots_used > SLOTS / 4 * 3) return overflow = 0, &overflow;
        slots_used++;
        slots[index].key = key;
    }
    return &slots[index].value;
}

/* ---- CPython's structures. Their offsets are found by looking, so no version is named. ---- */

static struct {
    Bool is_known;
    /* Python 3.11 and 3.12 reach the current frame through one more structure. */
    Bool is_indirect;
    UWord holder, frame, code, previous, path, name, line, ascii_header, wide_header;
    Addr code_type;
} python;

static Bool is_readable(Addr address, SizeT size) {
    return VG_(am_is_valid_for_client)(address, size, VKI_PROT_READ);
}

static Addr word_at(Addr address) { return is_readable(address, 8) ? *(Addr *)address : 0; }

/* Python 3.14 keeps flags in a reference's lowest bits. */
static Addr object_at(Addr address) { return word_at(address) & ~(Addr)3; }

static Bool find_word(Addr start, Addr wanted, UWord limit, UWord *offset) {
    for (*offset = 0; *offset < limit; *offset += 8)
        if (object_at(start + *offset) == wanted) return True;
    return False;
}

static Bool is_frame_of(Addr frame, Addr code, Addr calling_code) {
    if (!find_word(frame, code, 64, &python.code)) return False;
    for (python.previous = 0; python.previous < 96; python.previous += 8)
        if (object_at(word_at(frame + python.previous) + python.code) == calling_code) return True;
    return False;
}

static Bool find_frame(Addr state, Addr code, Addr calling_code) {
    python.is_indirect = True;
    for (python.holder = 0; python.holder < 160; python.holder += 8)
        for (python.frame = 0; python.frame <= 8; python.frame += 8) {
            Addr frame = word_at(word_at(state + python.holder) + python.frame);
            if (is_frame_of(frame, code, calling_code)) return True;
        }
    python.is_indirect = False;
    for (python.frame = 0; python.frame < 160; python.frame += 8)
        if (is_frame_of(word_at(state + python.frame), code, calling_code)) return True;
    return False;
}

static ULong next_number(HChar **text) { return VG_(strtoull10)(*text, text); }

/* The message comes from a known function, and gives the addresses of what should be found. */
static void learn_layout(Addr state, HChar *message) {
    Addr code = next_number(&message), calling_code = next_number(&message);
    Addr path = next_number(&message), name = next_number(&message);
    UInt line = next_number(&message);
    python.ascii_header = next_number(&message);
    python.wide_header = next_number(&message);
    python.code_type = next_number(&message);
    python.line = 0;
    while (python.line < 256 && (UInt)word_at(code + python.line) != line) python.line += 4;
    python.is_known = python.line < 256 && word_at(code + 8) == python.code_type &&
                      find_word(code, path, 256, &python.path) &&
                      find_word(code, name, 256, &python.name) &&
                      find_frame(state, code, calling_code);
}

/* Whatever is not plain ASCII is written as Python's escapes. */
static void copy_string(Addr string, HChar *copy, UInt room) {
    UWord length = word_at(string + 16), state = word_at(string + 32), width = state >> 2 & 7;
    Addr data = string + (state & 64 ? python.ascii_header : python.wide_header);
    HChar *end = copy + room - sizeof "\\U00000000";
    if (width > 4 || length > 4096 || !is_readable(data, length * width)) length = 0;
    for (UWord index = 0; index < length && copy < end; index++) {
        UInt letter = 0;
        VG_(memcpy)(&letter, (void *)(data + index * width), width);
        if (letter >= ' ' && letter <= '~' && letter != '\\') *copy++ = letter;
        else copy += VG_(sprintf)(copy, "\\U%08x", letter);
    }
    *copy = 0;
}

static Bool is_ours(const HChar *name) {
    return VG_(strstr)(name, "/perfci_device/") || VG_(strstr)(name, "/perfci_counting.py");
}

/* The simulated device's work is left out, with the array code that it calls and all that composes
   an answer, such as the tokenizer. What else it calls is the engine's, such as a callback. */
static enum Kind kind_of(const HChar *name, UInt caller) {
    if (is_ours(name)) return LEFT_OUT;
    if (file.rows[caller].kind != LEFT_OUT) return PYTHON;
    const HChar *caller_name = file.text + file.rows[caller].name;
    Bool is_on_our_behalf = !is_ours(caller_name) || VG_(strstr)(caller_name, "/answers.py") ||
                            VG_(strstr)(name, "/numpy/");
    return is_on_our_behalf ? LEFT_OUT : PYTHON;
}

static UInt row_of_call(UInt caller, Addr code) {
    if (!is_readable(code, 256) || *(Addr *)(code + 8) != python.code_type) return caller;
    Addr path = *(Addr *)(code + python.path), function = *(Addr *)(code + python.name);
    UInt line = *(UInt *)(code + python.line);
    /* A freed code object's address is used again, so it does not identify a function. */
    ULong identity = mix(mix(mix(1, path), function), line);
    UInt *row = slot_of(mix(identity, caller + 1));
    if (*row) return *row;
    UInt *name = slot_of(identity);
    if (!*name) {
        HChar function_text[400], path_text[1200];
        copy_string(function, function_text, sizeof function_text);
        copy_string(path, path_text, sizeof path_text);
        *name = add_name(function_text, path_text, line);
    }
    /* Python 3.12 puts a frame of its own under each call that comes from C. */
    if (VG_(strstr)(file.text + *name, "<interpreter trampoline>")) return *row = caller;
    return *row = add_row(*name, caller, kind_of(file.text + *name, caller));
}

/* ---- Following each thread's Python calls. ---- */

#define MAX_DEPTH 256

typedef struct {
    Addr state;
    UInt depth;
    Bool collects_garbage, takes_turns;
    ULong *native_counter;
    struct { Addr frame; UInt row; } calls[MAX_DEPTH];
} Thread;

static Thread *threads, *running;
/* Translated code adds to `executed`; `charge` moves what is new into a row. */
static ULong executed, charged;
static struct Step next_step;
/* The counter of the last native function that was not a mere helper. */
static ULong *native_counter, unattributed;
/* Native functions get only these bits of what they execute: none, while it is left out. */
static ULong native_mask = ~0ULL;

/* Translated code calls `follow_frames` when *(*holder + offset) is no longer `frame`. */
static struct { Addr *holder; UWord offset; Addr frame; } watch;

static UInt current_row(void) {
    return running->depth ? running->calls[running->depth - 1].row : NO_PYTHON;
}

static void update_native_mask(void) {
    Bool is_left_out = !running->collects_garbage && file.rows[current_row()].kind == LEFT_OUT;
    native_mask = is_left_out ? 0 : ~0ULL;
}

static void charge(void) {
    Row *row = &file.rows[running->collects_garbage ? COLLECTION : current_row()];
    ULong instructions = executed - charged;
    charged = executed;
    row->instructions += instructions;
    if (row->kind == LEFT_OUT) return;
    next_step.instructions += instructions;
    if (file.steps && !steps_queued) {
        row->in_gaps += instructions;
        next_step.gap += instructions;
    }
}

static void aim_watch(void) {
    static Addr no_frame, *no_holder = &no_frame;
    update_native_mask();
    if (!python.is_known || !is_counting || !running->state) {
        watch.holder = (Addr *)&no_holder;
        watch.offset = watch.frame = 0;
        return;
    }
    watch.holder = python.is_indirect ? (Addr *)(running->state + python.holder) : &running->state;
    watch.offset = python.frame;
    watch.frame = running->depth ? running->calls[running->depth - 1].frame : 0;
}

static Bool return_to(Addr frame) {
    for (UInt depth = running->depth; depth; depth--)
        if (running->calls[depth - 1].frame == frame) return running->depth = depth, True;
    return False;
}

/* As in cProfile, each time that a generator or a coroutine resumes is a call. */
static void enter(Addr frame, UInt depth_left) {
    Addr previous = word_at(frame + python.previous);
    if (!return_to(previous)) {
        if (previous && depth_left) enter(previous, depth_left - 1);
        else running->depth = 0;
    }
    if (running->depth == MAX_DEPTH) return;
    UInt caller = current_row(), row = row_of_call(caller, object_at(frame + python.code));
    running->calls[running->depth].frame = frame;
    running->calls[running->depth++].row = row;
    if (row != caller) file.rows[row].calls++;
}

static void follow_frames(void) {
    Addr frame = *(Addr *)(*watch.holder + watch.offset);
    charge();
    watch.frame = frame;
    if (!frame) running->depth = 0;
    else if (!return_to(frame)) enter(frame, MAX_DEPTH);
    update_native_mask();
}

static void interpreter_entered(Addr state) {
    running->state = state;
    aim_watch();
}

/* A reader that wakes for each chunk does more work than one that finds ten waiting, and which
   happens is up to the kernel. So all of a launch's threads share one CPU, where none interrupts
   another. A kernel before 6.12 keeps its short time slice, and counts then vary a little more. */
static void take_turns(void) {
    enum { SCHED_BATCH = 3, SLICE_NS = 100000000 };
    struct { UInt size, policy; ULong flags; Int nice; UInt priority; ULong slice_ns, unused[2]; }
        policy = {.size = sizeof policy, .policy = SCHED_BATCH, .slice_ns = SLICE_NS};
    ULong cpus[64] = {0};
    cpus[order.cpu / 64 % 64] = 1ULL << order.cpu % 64;
    policy.nice = 20 - sr_Res(VG_(do_syscall)(__NR_getpriority, 0, 0, 0, 0, 0, 0, 0, 0));
    VG_(do_syscall)(__NR_sched_setaffinity, 0, sizeof cpus, (UWord)cpus, 0, 0, 0, 0, 0);
    VG_(do_syscall)(__NR_sched_setattr, 0, (UWord)&policy, 0, 0, 0, 0, 0, 0);
    running->takes_turns = True;
}

static void thread_resumed(ThreadId thread, ULong blocks) {
    running->native_counter = native_counter;
    running = &threads[thread];
    native_counter = running->native_counter ? running->native_counter : &unattributed;
    if (is_counting && !running->takes_turns) take_turns();
    aim_watch();
}

static void thread_paused(ThreadId thread, ULong blocks) { charge(); }

static void thread_ended(ThreadId thread) {
    threads[thread].state = threads[thread].depth = 0;
    threads[thread].collects_garbage = threads[thread].takes_turns = False;
}

static void forked(ThreadId survivor) {
    for (ThreadId thread = 0; thread < VG_N_THREADS; thread++)
        if (thread != survivor && threads[thread].state) thread_ended(thread);
    start_own_file(survivor);
}

/* ---- Messages from Python: each is the path of a call to readlink, which then fails. ---- */

static Bool take(HChar **text, const HChar *word) {
    SizeT length = VG_(strlen)(word);
    if (VG_(strncmp)(*text, word, length)) return False;
    return *text += length, True;
}

static void before_syscall(ThreadId thread, UInt number, UWord *arguments, UInt count) {
#ifdef __NR_readlink
    Addr path = number == __NR_readlink ? arguments[0] : 0;
#else
    Addr path = number == __NR_readlinkat ? arguments[1] : 0;
#endif
    HChar *message = (HChar *)path;
    if (!path || !is_readable(path, 1) || !take(&message, "/perfci-counter ")) return;
    if (take(&message, "layout")) {
        learn_layout(threads[thread].state, message);
    } else if (take(&message, "launch")) {
        file.step_us += next_number(&message);
        file.latest_steps[file.steps++ % MAX_STEPS] = next_step;
        next_step = (struct Step){0};
        steps_queued++;
    } else if (take(&message, "end")) {
        steps_queued -= steps_queued > 0;
    } else if (take(&message, "collect")) {
        threads[thread].collects_garbage = next_number(&message) != 0;
        file.rows[COLLECTION].calls += threads[thread].collects_garbage;
    }
}

static void after_syscall(ThreadId thread, UInt number, UWord *arguments, UInt count, SysRes _) {
    /* An idle server is inside system calls, so none of its work comes before this. */
    if (order.is_on && !is_counting) {
        is_counting = True;
        VG_(discard_translations)(0x1000, ~0xFFFULL, "perfci");
    }
}

/* ---- Translation. ---- */

static IRExpr *constant(const volatile void *address) { return mkIRExpr_HWord((HWord)address); }

static IRExpr *computed(IRSB *block, IRType type, IRExpr *value) {
    IRTemp temporary = newIRTemp(block->tyenv, type);
    addStmtToIRSB(block, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

static IRExpr *loaded(IRSB *block, IRExpr *address) {
    return computed(block, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, address));
}

static IRExpr *sum(IRSB *block, IRExpr *one, IRExpr *other) {
    return computed(block, Ity_I64, IRExpr_Binop(Iop_Add64, one, other));
}

static void add_to(IRSB *block, IRExpr *counter, IRExpr *amount) {
    IRExpr *total = sum(block, loaded(block, counter), amount);
    addStmtToIRSB(block, IRStmt_Store(Iend_LE, counter, total));
}

static IRExpr *unless_left_out(IRSB *block, ULong amount) {
    IRExpr *mask = loaded(block, constant(&native_mask));
    return computed(block, Ity_I64, IRExpr_Binop(Iop_And64, mask, mkIRExpr_HWord(amount)));
}

static IRDirty *call_to(void *function, IRExpr **arguments) {
    return unsafeIRDirty_0_N(0, "perfci", VG_(fnptr_to_fnentry)(function), arguments);
}

static void check_frame(IRSB *block) {
    IRExpr *holder = loaded(block, loaded(block, constant(&watch.holder)));
    IRExpr *frame = loaded(block, sum(block, holder, loaded(block, constant(&watch.offset))));
    IRExpr *known = loaded(block, constant(&watch.frame));
    IRDirty *call = call_to(follow_frames, mkIRExprVec_0());
    call->guard = computed(block, Ity_I1, IRExpr_Binop(Iop_CmpNE64, frame, known));
    addStmtToIRSB(block, IRStmt_Dirty(call));
}

/* Returns nothing for a helper such as memcpy or malloc, whose work belongs to its caller. */
static Row *native_row(DiEpoch epoch, Addr address, const HChar *function) {
    const HChar *path = "", *source, *source_folder;
    UInt line = 0;
    VG_(get_objname)(epoch, address, &path);
    if (VG_(strstr)(path, "/libc.so") || VG_(strstr)(path, "/ld-") ||
        VG_(strstr)(function, "__rust_") || VG_(strstr)(function, "__rdl_") ||
        VG_(DebugInfo_sect_kind)(NULL, address) == Vg_SectPLT)
        return NULL;
    UInt *row = slot_of(mix_text(mix_text(2, path), function));
    if (!*row) {
        if (*function && VG_(get_filename_linenum)(epoch, address, &source, &source_folder, &line))
            path = source;
        *row = add_row(add_name(function, path, line), 0, NATIVE);
    }
    return *row ? &file.rows[*row] : NULL;
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *original, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                        IRType host_word) {
    DiEpoch epoch = VG_(current_DiEpoch)();
    Addr address = closure->readdr;
    const HChar *function = "";
    Bool is_entry = VG_(get_fnname_if_entry)(epoch, address, &function);
    Bool enters_interpreter = is_entry && !VG_(strcmp)(function, "_PyEval_EvalFrameDefault");
    if (!is_counting && !enters_interpreter) return original;
    if (!is_entry && !VG_(get_fnname)(epoch, address, &function)) function = "";
    HChar *rest = (HChar *)function;
    Bool is_interpreter = take(&rest, "_PyEval_EvalFrameDefault") || take(&rest, "_TAIL_CALL_");
    Row *row = native_row(epoch, address, function);

    IRSB *block = deepCopyIRSBExceptStmts(original);
    Int index = 0, instructions = 0;
    while (index < original->stmts_used && original->stmts[index]->tag != Ist_IMark)
        addStmtToIRSB(block, original->stmts[index++]);
    for (Int later = index; later < original->stmts_used; later++)
        instructions += original->stmts[later]->tag == Ist_IMark;
    if (enters_interpreter) {
        IRExpr *state = computed(block, Ity_I64, IRExpr_Get(FIRST_ARGUMENT, Ity_I64));
        addStmtToIRSB(block, IRStmt_Dirty(call_to(interpreter_entered, mkIRExprVec_1(state))));
    }
    add_to(block, constant(&executed), mkIRExpr_HWord(instructions));
    IRExpr *counter = row ? constant(&row->instructions) : loaded(block, constant(&native_counter));
    add_to(block, counter, unless_left_out(block, instructions));
    if (row) addStmtToIRSB(block, IRStmt_Store(Iend_LE, constant(&native_counter), counter));
    if (row && is_entry) add_to(block, constant(&row->calls), unless_left_out(block, 1));
    /* Only the interpreter changes the frame. Its last block may do so just before it returns. */
    if (is_interpreter) check_frame(block);
    while (index < original->stmts_used) addStmtToIRSB(block, original->stmts[index++]);
    if (is_interpreter && original->jumpkind == Ijk_Ret) check_frame(block);
    return block;
}

/* ---- Start-up. ---- */

/* The linker puts these in place of Valgrind's checks of its own translations, and of its reading
   of unwind tables. No count needs either, and both lengthen the start of an engine. */
void __wrap_sanityCheckIRSB(void) {}
void __wrap_vgModuleLocal_read_callframe_info_dwarf3(void) {}

static Bool read_option(const HChar *option) { return VG_STR_CLO(option, "--counts", folder); }

static void print_usage(void) { VG_(printf)("    --counts=FOLDER    where to keep the counts\n"); }

static void start(void) {
    HChar path[VKI_PATH_MAX];
    VG_(snprintf)(path, sizeof path, "%s/switch", folder);
    map_over(&order, PAGE, VKI_PROT_READ, VG_(fd_open)(path, VKI_O_RDONLY, 0));
    is_counting = order.is_on;
    start_own_file(0);
    add_row(add_name("", VG_(args_the_exename), 0), 0, PYTHON);
    add_row(add_name("garbage collection", "", 0), 0, PYTHON);
    running = threads = VG_(calloc)("threads", VG_N_THREADS, sizeof(Thread));
    VG_(atfork)(NULL, NULL, forked);
    /* Each block then lies in one function, and runs from its start to its end. */
    VG_(clo_vex_control).guest_chase = False;
    VG_(clo_vex_control).iropt_unroll_thresh = 0;
    /* No stack is ever unwound, so registers need not be saved before each access to memory. */
    VG_(clo_px_file_backed) = VexRegUpdSpAtMemAccess;
}

static void finish(Int status) {}

static void describe(void) {
    VG_(details_name)("perfci");
    VG_(details_description)("instructions by function, for a running server");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("perfci's maintainers");
    VG_(details_avg_translation_sizeB)(200);
    VG_(basic_tool_funcs)(start, instrument, finish);
    VG_(needs_command_line_options)(read_option, print_usage, print_usage);
    VG_(needs_syscall_wrapper)(before_syscall, after_syscall);
    VG_(track_start_client_code)(thread_resumed);
    VG_(track_stop_client_code)(thread_paused);
    VG_(track_pre_thread_ll_exit)(thread_ended);
}

VG_DETERMINE_INTERFACE_VERSION(describe)
