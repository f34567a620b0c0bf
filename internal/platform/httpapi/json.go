package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// DefaultBodyLimit is twice the largest envelope that a payment may carry.
const DefaultBodyLimit = 128 << 10

type bodyLimitKey struct{}

// LimitBody sets, for the routes after it, the size past which ReadBody refuses.
func LimitBody(limit int64) gin.HandlerFunc {
	return func(c *gin.Context) { c.Set(bodyLimitKey{}, limit) }
}

// JSON answers with v. Invalid UTF-8 from a caller's input is replaced, not refused.
func JSON(c *gin.Context, status int, v any) {
	body, err := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		Fail(c, fmt.Errorf("encode answer: %w", err))
		return
	}
	c.Data(status, "application/json", body)
}

// Handle returns a handler that answers with what answer returns: its value as JSON under this status, or its error.
func Handle[T any](status int, answer func(*gin.Context) (T, error)) gin.HandlerFunc {
	return func(c *gin.Context) {
		if value, err := answer(c); err != nil {
			Fail(c, err)
		} else {
			JSON(c, status, value)
		}
	}
}

// ReadBody returns the bytes of a JSON request. Its errors are fit for Fail.
func ReadBody(c *gin.Context) ([]byte, error) {
	if !strings.EqualFold(c.ContentType(), "application/json") {
		return nil, &Error{
			Status: http.StatusUnsupportedMediaType, Code: CodeUnsupportedMediaType,
			Reason: "Send the body with Content-Type: application/json.",
		}
	}
	limit := cmp.Or(c.GetInt64(bodyLimitKey{}), DefaultBodyLimit)
	if c.Request.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.Writer, c.Request.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge(limit)
	} else if err != nil {
		return nil, BadRequest("The body did not arrive whole and in time.")
	}
	return body, nil
}

func tooLarge(limit int64) *Error {
	return &Error{
		Status: http.StatusRequestEntityTooLarge, Code: CodePayloadTooLarge,
		Reason: fmt.Sprintf("The body is over the limit of %d bytes.", limit),
	}
}

// ReadJSON decodes a JSON request into v. Its errors are fit for Fail.
func ReadJSON(c *gin.Context, v any, opts ...json.Options) error {
	body, err := ReadBody(c)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, v, opts...); err != nil {
		return BadJSON(err)
	}
	return nil
}

// BadJSON explains a decoding error by its place in the body, without Go's type names.
func BadJSON(err error) *Error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return BadRequest(fmt.Sprintf("The body is not valid JSON: %v at byte %d.", syntax.Err, syntax.ByteOffset))
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && semantic.JSONPointer != "" {
		if errors.Is(err, json.ErrUnknownName) {
			return BadRequest(fmt.Sprintf("The field %.200s is not known.", semantic.JSONPointer))
		}
		return BadRequest(fmt.Sprintf("The value at %.200s has the wrong type or form.", semantic.JSONPointer))
	}
	return BadRequest("The body is not the expected JSON object.")
}
