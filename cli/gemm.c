#include "gemm.h"

#include "other_sizes.h"

#include <inttypes.h>
#include <string.h>

static const table_column columns[GEMM_SIZES] = {
    {"m", 1, .required = true}, {"n", 1, .required = true},     {"k", 1, .required = true},
    {"batch", .minimum = 1},    {"trans_a", .is_switch = true}, {"trans_b", .is_switch = true},
};
static const sum_words words = {"a", "b", "b-dtype", "a-zero-point", "b-zero-point"};

/* Points into itself, so it is never copied. */
typedef struct {
    sum_problem sum; /* its tensors are those of the files: they may be transposed, or vectors */
    wk_tensor a, b, y, addend;
    int64_t size[GEMM_SIZES];
    wk_gemm_desc desc;
} product;

/* ---- From flags, files and a table's row to the descriptor ---- */

static wk_tensor turned(const wk_tensor *tensor, bool turns)
{
    wk_tensor result = *tensor;
    for (int last = tensor->rank - 1, i = 0; turns && i < 2; i++) {
        result.shape[last - i] = tensor->shape[last - 1 + i];
        result.strides[last - i] = tensor->strides[last - 1 + i];
    }
    return result;
}

/* Adds an axis of length 1 so that `after` axes follow it. */
static void insert_axis(wk_tensor *tensor, int after)
{
    int axis = tensor->rank++;
    for (; after > 0; after--, axis--) {
        tensor->shape[axis] = tensor->shape[axis - 1];
        tensor->strides[axis] = tensor->strides[axis - 1];
    }
    tensor->shape[axis] = 1;
    tensor->strides[axis] = 0;
}

/* Lays out a factor whose stored tensor has its shape, and gives it as a matrix. The terms of s4 are always
 * adjacent on the device. A vector is a row of a, or a column of b. */
static wk_tensor lay_out_factor(wk_tensor *stored, wk_dtype dtype, bool is_b, bool transposed,
                                bool column_major)
{
    const bool is_matrix = stored->rank > 1;
    const bool turns = is_matrix && (dtype == WK_S4 ? is_b != transposed : column_major);
    const wk_tensor shaped = turned(stored, turns),
                    laid = wk_tensor_contiguous(dtype, shaped.rank, shaped.shape);
    *stored = turned(&laid, turns);
    wk_tensor matrix = turned(stored, is_matrix && transposed);
    if (!is_matrix)
        insert_axis(&matrix, is_b ? 0 : 1);
    return matrix;
}

static exit_status shape_factor(const product *p, sum_factor *factor, int64_t rows, int64_t across,
                                bool transposed)
{
    const tensor_file *file = factor->file;
    const bool is_batch = p->size[GEMM_BATCH] > 1;
    if (!file->path) {
        const int64_t shape[] = {p->size[GEMM_BATCH], transposed ? across : rows, transposed ? rows : across};
        factor->tensor = wk_tensor_contiguous(WK_F32, 2 + is_batch, shape + !is_batch);
        return EXIT_OK;
    }
    if (file->array.rank < 1 || file->array.rank > WK_MAX_RANK)
        return fail_for_file(file, "has %d axes; it must have 1 to %d", file->array.rank, WK_MAX_RANK);
    factor->tensor = wk_tensor_contiguous(WK_F32, file->array.rank, file->shape);
    return EXIT_OK;
}

static int64_t length_from_end(const wk_tensor *tensor, int place)
{
    return place < tensor->rank ? tensor->shape[tensor->rank - 1 - place] : 1;
}

static const char *name_of_terms(const sum_factor *factor, bool are_rows)
{
    return factor->tensor.rank == 1 ? "elements" : are_rows ? "rows" : "columns";
}

/* The library would refuse the same, but by the shapes of its matrices, which are not those of the files. */
static exit_status check_files_agree(const product *p)
{
    const sum_factor *a = &p->sum.x, *b = &p->sum.w;
    if (!a->file->path)
        return EXIT_OK;
    char shapes[JOB_TEXT_BYTES] = "a has shape ";
    append_list(shapes, sizeof shapes, a->tensor.shape, a->tensor.rank, "x");
    append(shapes, sizeof shapes, " and b has shape ");
    append_list(shapes, sizeof shapes, b->tensor.shape, b->tensor.rank, "x");
    const int64_t a_terms = length_from_end(&p->a, 0), b_terms = length_from_end(&p->b, 1);
    if (a_terms != b_terms)
        return fail(EXIT_BAD_INPUT, "gemm: %s; a's %" PRId64 " %s must match b's %" PRId64 " %s", shapes,
                    a_terms, name_of_terms(a, p->size[GEMM_TRANS_A]), b_terms,
                    name_of_terms(b, !p->size[GEMM_TRANS_B]));
    for (int place = 2; place < WK_MAX_RANK; place++) {
        const int64_t of_a = length_from_end(&p->a, place), of_b = length_from_end(&p->b, place);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return fail(EXIT_BAD_INPUT, "gemm: %s; along each batch axis they must agree, or one be 1",
                        shapes);
    }
    return EXIT_OK;
}

/* y as numpy.matmul gives it, without the axes that vectors were given. */
static exit_status shape_result(product *p, wk_dtype dtype, bool column_major)
{
    const bool has_rows = p->sum.x.tensor.rank > 1, has_columns = p->sum.w.tensor.rank > 1;
    wk_tensor y = {.rank = p->a.rank > p->b.rank ? p->a.rank : p->b.rank};
    TRY(from_library(wk_gemm_output_shape(&p->desc, y.shape)));
    const bool turns = column_major && dtype != WK_S4;
    y = turned(&y, turns);
    y = wk_tensor_contiguous(dtype, y.rank, y.shape);
    p->y = p->sum.y = turned(&y, turns);
    TRY(sum_check_result(&p->y));
    wk_tensor *stored = &p->sum.y;
    stored->rank -= !has_rows + !has_columns;
    if (!has_rows && has_columns) {
        stored->shape[stored->rank - 1] = stored->shape[stored->rank];
        stored->strides[stored->rank - 1] = stored->strides[stored->rank];
    }
    p->sum.addend = *stored;
    return EXIT_OK;
}

/* It broadcasts to the stored y, so it gets the same further axes. */
static exit_status shape_addend(product *p, const tensor_file *file)
{
    const bool has_rows = p->sum.x.tensor.rank > 1, has_columns = p->sum.w.tensor.rank > 1;
    bool broadcasts = file->array.rank <= p->sum.y.rank;
    for (int place = 0; broadcasts && place < file->array.rank; place++) {
        const int64_t length = file->shape[file->array.rank - 1 - place];
        broadcasts = length == 1 || length == length_from_end(&p->sum.y, place);
    }
    if (!broadcasts)
        return tensor_file_expect_shape(file, &p->sum.y, "or one that broadcasts to that");
    p->addend = p->sum.addend = wk_tensor_contiguous(p->y.dtype, file->array.rank, file->shape);
    if (!has_columns)
        insert_axis(&p->addend, 0);
    if (!has_rows && p->addend.rank > 0)
        insert_axis(&p->addend, 1);
    p->sum.epilogue.addend = &p->addend;
    return EXIT_OK;
}

/* Takes the sizes from the tensors. A flag may repeat what the files say, but not contradict them. */
static exit_status settle_sizes(product *p, const gemm_flags *flags)
{
    const int last = p->y.rank - 1;
    p->size[GEMM_M] = p->y.shape[last - 1];
    p->size[GEMM_N] = p->sum.channels = p->y.shape[last];
    p->size[GEMM_K] = p->a.shape[p->a.rank - 1];
    p->size[GEMM_BATCH] = 1;
    for (int axis = 0; axis < last - 1; axis++)
        if (__builtin_mul_overflow(p->size[GEMM_BATCH], p->y.shape[axis], &p->size[GEMM_BATCH]))
            p->size[GEMM_BATCH] = INT64_MAX; /* of empty matrices */
    p->sum.terms = (double)p->size[GEMM_K];
    for (int size = 0; size <= GEMM_BATCH; size++)
        if (flags->size[size].given && flags->size[size].integer != p->size[size])
            return fail(EXIT_BAD_INPUT, "--a=%s and --b=%s have %s=%" PRId64 ", but --%s is %" PRId64,
                        flags->sum.input.text, flags->sum.filter.text, columns[size].name, p->size[size],
                        columns[size].name, flags->size[size].integer);
    return EXIT_OK;
}

static exit_status describe(product *p, const gemm_flags *flags, const sum_request *r, const table_row *row)
{
    const bool column_major = flags->column_major.on;
    int64_t *size = p->size;
    for (int i = 0; i < GEMM_SIZES; i++) {
        const int64_t of_flag = i < GEMM_TRANS_A ? flags->size[i].integer : flags->size[i].on;
        size[i] = row && !flags->size[i].given && row->values[i] != TABLE_ABSENT ? row->values[i] : of_flag;
    }
    wk_dtype dtypes[2];
    p->sum.x = (sum_factor){.role = "a", .file = &r->files.input};
    p->sum.w = (sum_factor){.role = "b", .file = &r->files.filter};
    TRY(shape_factor(p, &p->sum.x, size[GEMM_M], size[GEMM_K], size[GEMM_TRANS_A]));
    TRY(shape_factor(p, &p->sum.w, size[GEMM_K], size[GEMM_N], size[GEMM_TRANS_B]));
    TRY(sum_choose_dtypes(r->flags, p->sum.x.file, p->sum.w.file, WK_F16, dtypes));
    p->a = lay_out_factor(&p->sum.x.tensor, dtypes[0], false, size[GEMM_TRANS_A], column_major);
    p->b = lay_out_factor(&p->sum.w.tensor, dtypes[1], true, size[GEMM_TRANS_B], column_major);
    TRY(check_files_agree(p));
    p->desc = (wk_gemm_desc){
        sizeof p->desc, &p->a, &p->b, &p->y, &p->sum.epilogue, flag_math(&r->flags->common), 0, NULL};
    TRY(shape_result(p, flag_dtype(&r->flags->common.out_dtype, dtypes[0]), column_major));
    TRY(settle_sizes(p, flags));
    TRY(sum_add_epilogue(&p->sum, r));
    p->desc.a_zero_point = p->sum.x_zero_point;
    p->desc.b_zero_point = p->sum.w_zero_point;
    return r->files.addend.path ? shape_addend(p, &r->files.addend) : EXIT_OK;
}

/* ---- The job ---- */

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_gemm_plan(j->session->device, &((const product *)j->operation)->desc, &j->options, made);
}

static wk_gemm_args inputs_of(const job *j, bool on_host)
{
    return (wk_gemm_args){.size = sizeof(wk_gemm_args),
                          .a = sum_input(j, SUM_X, on_host),
                          .b = sum_input(j, SUM_W, on_host),
                          .bias = sum_input(j, SUM_BIAS, on_host),
                          .addend = sum_input(j, SUM_ADDEND, on_host),
                          .scale = sum_input(j, SUM_SCALE, on_host),
                          .out_scale = sum_input(j, SUM_OUT_SCALE, on_host),
                          .b_zero_point = sum_input(j, SUM_W_ZERO_POINT, on_host)};
}

static wk_status launch(const job *j)
{
    wk_gemm_args args = inputs_of(j, false);
    args.y = j->result.device;
    return wk_gemm_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_gemm_args args = inputs_of(j, true);
    wk_gemm_desc desc = ((const product *)j->operation)->desc;
    desc.math = sum_math_used(j, desc.math);
    return ref_gemm_check(&desc, &args, j->result.host, budget, found);
}

static exit_status run_described(const product *p, const gemm_flags *flags, const sum_request *r, session *s)
{
    static const job_methods methods = {plan, launch, check};
    static const char letters[] = "bbbbbbmn";
    job j = {
        .methods = &methods, .operation = p, .session = s, .axis_letters = letters + WK_MAX_RANK - p->y.rank};
    sum_job_start(&j, &p->sum, r);
    for (int size = 0; size <= GEMM_BATCH; size++)
        append(j.problem, JOB_TEXT_BYTES, " %s=%" PRId64, columns[size].name, p->size[size]);
    append(j.problem, JOB_TEXT_BYTES, "%s%s%s", p->size[GEMM_TRANS_A] ? " trans-a" : "",
           p->size[GEMM_TRANS_B] ? " trans-b" : "", flags->column_major.on ? " column-major" : "");
    TRY(sum_job_run(&j, &p->sum, r, p->size, GEMM_BATCH));
    return plan_other_rows(s, &p->desc, flags->column_major.on, p->size[GEMM_TRANS_A]);
}

static exit_status run_product(const gemm_flags *flags, const sum_request *r, session *s,
                               const table_row *row, int64_t number)
{
    product p;
    sum_problem_start(&p.sum, "gemm", r, row, number);
    exit_status status = describe(&p, flags, r, row);
    if (status == EXIT_OK)
        status = run_described(&p, flags, r, s);
    set_subject(NULL);
    return status;
}

static exit_status serve(const gemm_flags *flags, sum_request *r)
{
    const sum_flags *sum = &flags->sum;
    if (sum->input.given != sum->filter.given)
        return fail(EXIT_BAD_INPUT, "%s", sum->input.given ? "--a needs --b too" : "--b needs --a too");
    if (sum->input.given && flags->column_major.on)
        return fail(EXIT_BAD_INPUT, "--column-major is for random data; a file's shape says what it holds");
    TRY(sum_request_open(r, sum->shapes.given ? "shapes" : NULL));
    table_column wanted[GEMM_SIZES];
    memcpy(wanted, columns, sizeof wanted);
    for (int size = 0; size < GEMM_SIZES; size++)
        wanted[size].required &= !flags->size[size].given;
    if (sum->shapes.given)
        TRY(sum_request_read_table(r, wanted, GEMM_SIZES));

    session s;
    TRY(session_open(&s, &sum->common, "M,N,K"));
    exit_status overall = EXIT_OK, status = EXIT_OK;
    for (size_t i = 0; i < (r->rows.count ? r->rows.count : 1) && status != EXIT_RUN_FAILED; i++) {
        status = run_product(flags, r, &s, r->rows.count ? &r->rows.rows[i] : NULL, (int64_t)i + 1);
        overall = combine_statuses(overall, status);
    }
    return session_close(&s, overall);
}

exit_status gemm_run(const void *given)
{
    const gemm_flags *flags = given;
    sum_request r = {.flags = &flags->sum, .words = &words, .layout = NO_CHANNELS};
    const exit_status status = serve(flags, &r);
    sum_request_close(&r);
    return status;
}
