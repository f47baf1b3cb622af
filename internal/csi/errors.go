package csi

import (
	"context"
	"errors"
	"fmt"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/escape"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/volume"
)

// A refusal is an error with the code that the protocol prescribes for it.
type refusal struct {
	error
	code codes.Code
}

func (r refusal) Unwrap() error { return r.error }

func refuse(code codes.Code, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), code}
}

func invalid(format string, args ...any) error { return refuse(codes.InvalidArgument, format, args...) }

func codeOf(err error) codes.Code {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.code
	}
	switch {
	case errors.Is(err, volume.ErrNotExist):
		return codes.NotFound
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return status.FromContextError(err).Code()
	case disk.Full(err):
		return codes.ResourceExhausted
	case failure.CodeOf(err) == failure.WrongSecret:
		return codes.PermissionDenied
	case failure.CodeOf(err) == failure.Busy:
		return codes.FailedPrecondition
	}
	return codes.Internal
}

// report turns an error into the code and the text of a Kubernetes event. It
// never logs the request, which may hold a secret.
func (d *driver) report(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	response, err := handle(ctx, request)
	if _, isStatus := status.FromError(err); isStatus {
		return response, err // success, or a call that the driver does not offer
	}
	message := err.Error()
	if hint := failure.HintOf(err); hint != "" {
		message += " (hint: " + hint + ")"
	}
	d.Logger.Warn("request failed", "call", path.Base(info.FullMethod), "error", message)
	return nil, status.Error(codeOf(err), escape.Text(message))
}
