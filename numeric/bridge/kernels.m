% The array functions that generated MATLAB calls. `matlab_source` copies those it needs.

function x = as_axes(x, count, name)
if ~(isnumeric(x) || islogical(x)) || ndims(x) > max(count, 2)
    error('postselect:input', '%s must be an array of numbers with %d dimensions', name, count);
end
x = full(double(x));
if count == 1
    x = as_vector(x, name);
end
end

function x = as_number(x, name)
if ~(isnumeric(x) || islogical(x)) || ~isscalar(x)
    error('postselect:input', '%s must be one number; use arrayfun for a sweep', name);
end
x = double(x);
end

function x = as_vector(x, name)
if ~(isnumeric(x) || islogical(x)) || ~(isvector(x) || isempty(x))
    error('postselect:input', '%s must be a vector of numbers', name);
end
x = full(double(x(:)));
end

function x = as_row(x, name)
x = as_vector(x, name).';
end

function x = as_column(x, n, name)
if numel(x) ~= n
    error('postselect:input', '%s has %d entries, but the other sizes call for %d', name, numel(x), n);
end
end

function x = as_entries(x, n, name)
x = as_column(as_vector(x, name), n, name);
end

function check_shape(x, name, varargin)
for k = 1:numel(varargin)
    if size(x, k) ~= varargin{k}
        error('postselect:input', '%s has size %s, but the other sizes call for %s', ...
            name, mat2str(size(x)), mat2str([varargin{:}]));
    end
end
end

function n = whole(n, name)
if any(n(:) ~= round(n(:)))
    error('postselect:input', '%s is a size or an index, and must be a whole number', name);
end
end

function n = as_size(n, name)
if n < 0 || n ~= round(n)
    error('postselect:input', '%s is a size: give one whole number, zero or more', name);
end
end

function x = real_only(x)
if any(abs(imag(x(:))) > 1e-10 * abs(real(x(:))))
    error('postselect:input', 'a complex value reached a function of real numbers');
end
x = real(x);
end

function out = pick(condition, yes, no)
filler = zeros(size(condition + yes + no));
out = no + filler;
yes = yes + filler;
condition = condition | filler;
out(condition) = yes(condition);
end

function out = pointwise(f, varargin)
% f at each point of arrays that broadcast.
filler = 0;
for k = 1:numel(varargin)
    filler = filler + zeros(size(varargin{k}));
end
points = cellfun(@(x) x + filler, varargin, 'UniformOutput', false);
out = arrayfun(f, points{:});
end

function k = span(count, dimension)
% The index of a sum: 0, 1, ..., count - 1 along this dimension.
if any(count(:) < 0) || any(count(:) > 1e8)
    error('postselect:input', 'a sum must have between 0 and 1e8 terms');
end
n = max([0; count(:)]);
k = reshape(0:n - 1, [ones(1, dimension - 1), n]);
end

function out = reduce_over(kind, terms, k, count, dimension)
switch kind
    case 'sum'
        out = sum(pick(k < count, terms, 0), dimension);
    case 'prod'
        out = prod(pick(k < count, terms, 1), dimension);
    case 'max'
        terms = pick(k < count, terms, -Inf);
        out = max(cat(dimension, terms, -Inf(size(sum(terms, dimension)))), [], dimension);
end
end

function A = as_table(entries, down, across, dimension)
% The matrix of entries whose column index runs along this dimension, and row index along the next.
entries = entries + zeros(size(down)) + zeros(size(across));
A = permute(entries, [dimension + 1, dimension, 3:dimension - 1, 1, 2]);
end

function out = take(x, varargin)
% Entries of x at arrays of indices, with NaN where an index is out of range.
[place, stride, inside] = deal(1, 1, true);
for k = 1:numel(varargin)
    inside = inside & varargin{k} >= 1 & varargin{k} <= size(x, k);
    place = place + stride * (varargin{k} - 1);
    stride = stride * size(x, k);
end
pages = [size(x), ones(1, numel(varargin))];
pages(1:numel(varargin)) = 1;
place = place + stride * reshape(0:prod(pages) - 1, pages);
x = [x(:); NaN];
place = pick(inside, place, numel(x));
out = reshape(x(place(:)), size(place));
end

function out = each_page(f, varargin)
% f of the matrices at each value of the indices of the sums under way.
numbers = cell(size(varargin));
filler = 0;
for k = 1:numel(varargin)
    pages = size(varargin{k});
    pages(1:2) = 1;
    numbers{k} = reshape(1:prod(pages), pages);
    filler = filler + zeros(pages);
end
numbers = cellfun(@(n) n + filler, numbers, 'UniformOutput', false);
found = cell(size(filler));
for p = 1:numel(filler)
    matrices = cellfun(@(A, n) A(:, :, n(p)), varargin, numbers, 'UniformOutput', false);
    found{p} = f(matrices{:});
end
if isempty(found)
    error('postselect:input', 'a sum of matrices needs at least one term');
end
shape = size(filler);
shape(1:2) = size(found{1});
out = reshape(cat(3, found{:}), shape);
end

function X = checked_solve(A, B)
% A \ B, with NaN if A is singular, and an error if it would keep under six digits.
if isempty(A) || rcond(A) > 1e-10
    X = A \ B;
    return
end
% Units alone may make A look singular, so balance its rows and columns.
[down, across] = deal(1);
for sweep = 1:20
    r = 2 .^ -round(log2(max(abs(A), [], 2)) / 2);
    c = 2 .^ -round(log2(max(abs(A), [], 1)) / 2);
    [A, down, across] = deal(r .* A .* c, down .* r, across .* c);
end
if ~all(isfinite(A(:))) || rcond(A) == 0
    X = NaN(size(B));
elseif rcond(A) < 1e-11
    error('postselect:singular', 'a matrix is singular or nearly so (condition number %.0e)', 1 / rcond(A));
else
    X = across.' .* (A \ (down .* B));
end
end

function out = slogdet(A)
% The sign of the determinant, and the log of its size, if it is zero or keeps six digits.
[~, U, P] = lu(A);
pivots = diag(U);
if all(pivots ~= 0)
    checked_solve(A, A(:, []));
end
out = [det(P) * prod(sign(pivots)); sum(log(abs(pivots)))];
end

function K = commutation(m, n)
K = full(eye(m * n));
K = K(reshape(reshape(1:m * n, m, n).', [], 1), :);
end

function C = khatri_rao(A, B)
C = reshape(permute(A, [3, 1, 2]) .* permute(B, [1, 3, 2]), size(A, 1) * size(B, 1), size(A, 2));
end

function X = matrix_power(A, p)
if p == round(p) && p < 0
    X = checked_solve(A, eye(size(A))) ^ -p;
elseif p == round(p) || ishermitian(A)
    X = A ^ p;
else
    % A ^ p takes eigenvectors, which a defective matrix lacks.
    X = expm(p * logm(A));
end
if isreal(A) && norm(imag(X), 1) <= 1e-12 * norm(X, 1)
    X = real(X);
end
end
